"""Several pods at once. A single pod that preempts is treated as a gang of one.

    gang        places enough members, all or none, in the smallest domain that fits
    preemption  chooses the victims
    explain     says why a gang waits, or why it went where it did

Both searches run on an overlay, so the fleet is as it was when they return.
"""

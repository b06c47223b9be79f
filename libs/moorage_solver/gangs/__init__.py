"""Several pods at once. A single pod that preempts is treated as a gang of one.

    gang        places enough members, all or none, in the smallest domain that fits
    members     what a gang is made of, and the shapes that its members come in
    roles       what the roles of a gang need, given the members that are at hand
    role_search gives each role its domain
    kinship     what members' rules about each other mean for the search
    attempts    the ways in which members are tried on one domain
    loads       how many of each shape one node could hold at once
    covering    which node takes which load; it knows numbers only
    choices     other devices than a member would take alone
    preemption  chooses the victims, among the nodes or domains that would do
    victims     the cheapest victims on one of those
    explain     says why a gang waits, or why it went where it did

Both searches run on an overlay, so the fleet is as it was when they return.
"""

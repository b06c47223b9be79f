"""Priority and fairness, as in Kubernetes: no caller can crowd out the others.

A seat is Kubernetes' word for the right to run one request. In reading order:
    gate    gives each request a seat at its role's priority level
    level   one level's seats and queues
    shares  how many seats each level has for the next period
"""

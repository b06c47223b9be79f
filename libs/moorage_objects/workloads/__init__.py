"""The pods that a workload in a file stands for, as its controller would make them.

pod_sets   what every kind is turned into: like pods, and the gang that they are in
labels     the labels that controllers put on their pods
built_in   Kubernetes' own kinds
batch      JobSet, Kubeflow's jobs and Volcano's Job
serving    LeaderWorkerSet, and Ray's kinds
kinds      the table of them all, and what gives away a workload that is not in it
rollouts   whether a running pod is of an earlier template
expansion  the pods that are missing, given those that the files hold
together   all workloads of the files: who owns whom, and which pods are replaced
"""

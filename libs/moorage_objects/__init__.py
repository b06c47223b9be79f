"""Turns what people and programs send into checked Kubernetes objects.

In reading order:
    admission       the one way in for an object, which calls the next six
    versions        converts between a kind's served versions and its stored one
    conform         checks a document against its kind's structure
    unknown_fields  marks an object that has fields which Moorage does not understand
    defaults        fills in what kube-apiserver would
    dialects        converts other projects' ways of declaring a gang
    validation      the rules of each kind
    refusals        the errors, in kube-apiserver's words
    documents       reads YAML and JSON as plain values
    manifests       reads files of objects, and puts them in order
    workloads       the pods that a Deployment, a JobSet or the like stands for
    secret_files    reads settings files that no error may quote
"""

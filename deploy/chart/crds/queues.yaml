apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.moorage.dev
spec:
  group: moorage.dev
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Resources, type: string, jsonPath: .status.summary.resources}
        - {name: Guarantee, type: string, jsonPath: .status.summary.guarantee}
        - {name: Share, type: string, jsonPath: .status.summary.share}
        - {name: Used, type: string, jsonPath: .status.summary.used}
        - {name: Borrowed, type: string, jsonPath: .status.summary.borrowed}
        - {name: Waiting, type: string, jsonPath: .status.summary.waiting}
        - {name: Running Pods, type: integer, jsonPath: .status.runningPods, priority: 1}
        - {name: Waiting Pods, type: integer, jsonPath: .status.waitingPods, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One team's part of a shared fleet.
          type: object
          x-kubernetes-validations:
            - rule: self.?spec.?parent.orValue("") != self.metadata.name
              message: a queue cannot be its own parent
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63} # a pod's label names it
            spec:
              type: object
              default: {}
              x-kubernetes-validations:
                - rule: >-
                    !has(self.limit) || !has(self.guaranteed) || self.limit.all(key,
                    !(key in self.guaranteed) ||
                    !quantity(string(self.limit[key])).isLessThan(quantity(string(self.guaranteed[key]))))
                  message: a limit must not be below the guarantee
              properties:
                parent:
                  description: The queue whose share it divides with its siblings.
                  type: string
                  maxLength: 253
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                namespaces:
                  description: Whose pods may use it.
                  type: array
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                weight:
                  description: Its part of what nobody is guaranteed. With 0 it can only borrow what is idle.
                  type: integer
                  default: 1
                  minimum: 0
                  maximum: 1000000
                guaranteed:
                  description: What it gets first. The keys are those of a ResourceQuota.
                  type: object
                  maxProperties: 64
                  additionalProperties: &amount
                    x-kubernetes-int-or-string: true
                    minimum: 0
                    maxLength: 64
                    pattern: ^\+?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?$
                  x-kubernetes-validations: &keys
                    - rule: >-
                        self.all(key, !format.qualifiedName().validate(key).hasValue() &&
                        (key.matches("^(requests[.])?(cpu|memory)$") ||
                        key.contains("/") && !key.matches("^(requests[.])?(count/|limits[.])")))
                      message: >-
                        each key must be CLASS.deviceclass.resource.k8s.io/devices, requests.cpu,
                        requests.memory or requests.DOMAIN/NAME
                    - rule: self.all(key, !(("requests." + key) in self))
                      message: a resource must not be named both with and without "requests."
                limit:
                  description: The most that it holds, together with the queues below it.
                  type: object
                  maxProperties: 64
                  additionalProperties: *amount
                  x-kubernetes-validations: *keys
                maxPriority:
                  description: A higher priority counts as this one.
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                minRunSeconds:
                  description: How long a pod runs before another queue may take its room.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
            status:
              description: Where it stands, together with the queues below it. Moorage writes this.
              type: object
              x-kubernetes-preserve-unknown-fields: true # Helm never upgrades a CRD
              properties:
                asOf: {type: string}
                guaranteed: &amounts {type: object, additionalProperties: {type: string}}
                nominal: *amounts
                limit: *amounts
                share: *amounts
                used: *amounts
                borrowed: *amounts
                waiting: *amounts
                pastUse: *amounts
                summary: *amounts
                runningPods: {type: integer}
                waitingPods: {type: integer}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}

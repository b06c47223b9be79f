# Two nodes. Each has two NUMA nodes, and on each of those one PCIe root with two GPUs and a NIC.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1}
status:
  capacity: {cpu: "64", memory: 512Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2}
status:
  capacity: {cpu: "64", memory: 512Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec:
  selectors:
  - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: nic}
spec:
  selectors:
  - cel: {expression: device.driver == "nic.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-1-gpu}
spec:
  driver: gpu.example.com
  nodeName: node-1
  pool: {name: node-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: gpu-1
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: gpu-2
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
  - name: gpu-3
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-1-nic}
spec:
  driver: nic.example.com
  nodeName: node-1
  pool: {name: node-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: nic-1
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-2-gpu}
spec:
  driver: gpu.example.com
  nodeName: node-2
  pool: {name: node-2, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: gpu-1
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: gpu-2
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
  - name: gpu-3
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node-2-nic}
spec:
  driver: nic.example.com
  nodeName: node-2
  pool: {name: node-2, generation: 1, resourceSliceCount: 1}
  devices:
  - name: nic-0
    attributes:
      resource.kubernetes.io/numaNode: {int: 0}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
  - name: nic-1
    attributes:
      resource.kubernetes.io/numaNode: {int: 1}
      resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}

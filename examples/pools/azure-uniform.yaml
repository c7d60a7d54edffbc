# The instances of a Uniform scale set that exists with a capacity of 0. Their size, image and zones are the set's.
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 3
  provider:
    azure:
      subscriptionId: 00000000-0000-0000-0000-000000000000
      resourceGroup: nodes
      location: westeurope
      scaleSet: workers
      identity: Workload

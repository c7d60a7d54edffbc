# Standalone VMs on Azure, spread over three zones. docs/azure.md says how to make the two Secrets.
# The subnet needs outbound access, such as a NAT gateway, for the VMs to download a kubelet.
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 3
  zones: [westeurope-1, westeurope-2, westeurope-3]
  bootstrap:
    userDataSecret: {name: join}
  provider:
    azure:
      subscriptionId: 00000000-0000-0000-0000-000000000000
      resourceGroup: nodes
      location: westeurope
      # scaleSet: workers    # a Flexible scale set for the VMs to join
      credentialsSecret: {name: azure}
      virtualMachine:
        tags: {team: platform}
        properties:
          hardwareProfile: {vmSize: Standard_D4s_v5}
          storageProfile:
            imageReference: {publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest}
            osDisk:
              diskSizeGB: 64
              managedDisk: {storageAccountType: Premium_LRS}
          osProfile:
            adminUsername: azureuser
            linuxConfiguration:
              disablePasswordAuthentication: true
              ssh:
                publicKeys:
                  - path: /home/azureuser/.ssh/authorized_keys
                    keyData: ssh-ed25519 YOUR-PUBLIC-KEY
          networkProfile:
            networkInterfaceConfigurations:
              - name: nic
                properties:
                  primary: true
                  ipConfigurations:
                    - name: primary
                      properties:
                        subnet:
                          id: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/network/providers/Microsoft.Network/virtualNetworks/cluster/subnets/nodes

//! Pools whose address ranges overlap.

use super::creating::static_network;
use super::*;

impl Rig {
    /// Makes `name` the pool of the following calls, with one network.
    fn select_pool(&mut self, name: &str, network: Value) {
        self.pool = PoolKey::new(&self.lab.namespace, name);
        self.edit(json!({"networks": [network]}));
    }

    fn build_order_with_address(&self, machine: &str, network: &str, host: u8) -> NewVm {
        let mut order = self.order(machine, None);
        order.tags.machine.addresses.insert(network.into(), [192, 0, 2, host].into());
        order
    }
}

#[tokio::test]
async fn concurrent_creates_of_two_pools_do_not_get_the_same_address() {
    let mut rig = Rig::new().await;
    rig.select_pool("a", static_network("VM Network"));
    let first = rig.build_order_with_address("a1", "VM Network", 11);
    rig.select_pool("b", static_network("/DC0/network/VM Network"));
    let second = rig.build_order_with_address("b1", "/DC0/network/VM Network", 11);
    let results = <[_; 2]>::from(tokio::join!(rig.providers.create(&first), rig.providers.create(&second)));
    let [winner, loser] = if results[0].is_ok() { [&first, &second] } else { [&second, &first] };
    assert_refused(rig.providers.create(loser).await, "the address 192.0.2.11");
    assert_eq!(rig.vcenter.vms().await.len(), 1, "{results:?}");

    let vm = VmRef { pool: winner.tags.pool.clone(), ..rig.unseen(&winner.tags.machine.name) };
    rig.providers.delete(&vm).await.unwrap();
    rig.providers.create(loser).await.unwrap();
}

#[tokio::test]
async fn address_of_another_pools_vm_is_refused_after_a_restart_until_that_vm_is_gone() {
    let mut rig = Rig::new().await;
    rig.select_pool("a", static_network("VM Network"));
    rig.providers.create(&rig.build_order_with_address("a1", "VM Network", 11)).await.unwrap();
    rig.restart();
    rig.select_pool("isolated", static_network("DC0_DVPG0"));
    rig.watch().await;
    rig.providers.create(&rig.build_order_with_address("isolated1", "DC0_DVPG0", 11)).await.unwrap();

    rig.select_pool("b", static_network("VM Network"));
    let duplicate = rig.build_order_with_address("b1", "VM Network", 11);
    assert_refused(rig.providers.create(&duplicate).await, "in use by the machine a1");
    rig.providers.create(&rig.build_order_with_address("b2", "VM Network", 12)).await.unwrap();
    rig.vcenter.admin("power-off", "a1").await;
    rig.vcenter.admin("destroy", "a1").await;
    wait_until("the address is free", async || rig.providers.create(&duplicate).await).await;
}

#[tokio::test]
async fn both_pools_have_a_condition_while_their_ranges_overlap() {
    let mut rig = Rig::new().await;
    let build_network = |range: &str| json!({"name": "VM Network", "addresses": [range]});
    let pools = ["a", "b"].map(|name| PoolKey::new(&rig.lab.namespace, name));
    rig.select_pool("a", build_network("192.0.2.10-192.0.2.20/24"));
    rig.watch().await;
    rig.select_pool("b", build_network("192.0.2.20-192.0.2.30/24"));
    rig.watch().await;
    for (pool, other) in [(&pools[0], &pools[1]), (&pools[1], &pools[0])] {
        let condition = wait_until("the condition is set", async || rig.warnings.list_conditions(pool).pop()).await;
        assert!(condition.message.contains(&format!("{other} also has 192.0.2.20-192.0.2.20")), "{condition:?}");
    }
    rig.select_pool("b", build_network("192.0.2.21-192.0.2.30/24"));
    let are_cleared = async || pools.iter().all(|pool| rig.warnings.list_conditions(pool).is_empty());
    wait_until("the conditions are cleared", are_cleared).await;
}

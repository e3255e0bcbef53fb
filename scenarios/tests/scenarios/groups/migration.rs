//! Moving a group from one protocol to the other.

use klamm_scenarios::GroupProtocol::{self, Classic, Consumer};
use klamm_scenarios::{Scenario, Setup, World, wait_until};

use super::support::incremental;
use super::team::Team;

pub(super) fn all() -> Vec<Scenario> {
    // The simulator does not mix protocols in one group.
    let scenarios = [
        Scenario::in_group(a_group_changes_protocol_both_ways_while_it_is_empty),
        Scenario::in_group(an_eager_group_rolls_to_the_consumer_protocol_and_back).kafka_only(),
        Scenario::in_group(a_cooperative_group_rolls_to_the_consumer_protocol_and_back)
            .kafka_only(),
    ];
    scenarios.map(|scenario| scenario.only(Consumer)).into()
}

fn under(protocol: GroupProtocol, setup: &Setup) -> Setup {
    let name = match protocol {
        Classic => "classic",
        Consumer => "consumer",
    };
    setup.clone().set("group.protocol", name)
}

fn a_group_changes_protocol_both_ways_while_it_is_empty(world: &World) {
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        for protocol in [Classic, Consumer, Classic] {
            (0..team.members.len()).for_each(|_| team.close_oldest());
            (0..2).for_each(|_| team.add(&under(protocol, &world.consumer())));
            team.settle();
            team.progress();
        }
    });
    team.finish(Vec::new());
}

fn rolls_there_and_back(world: &World, setup: &Setup) {
    let mut team = Team::new(world);
    team.under_traffic(|team| {
        (0..2).for_each(|_| team.add(&under(Classic, setup)));
        team.settle();
        for protocol in [Consumer, Classic] {
            for _ in 0..2 {
                team.close_oldest();
                team.add(&under(protocol, setup));
                team.settle();
                team.progress();
            }
            wait_until("the group has changed its type", || {
                let group = world.kafka().describe_group(world.group());
                group.is_some_and(|it| it.protocol == protocol && it.is_stable_with(2))
            });
        }
    });
    team.finish(Vec::new());
}

fn an_eager_group_rolls_to_the_consumer_protocol_and_back(world: &World) {
    rolls_there_and_back(world, &world.consumer());
}

fn a_cooperative_group_rolls_to_the_consumer_protocol_and_back(world: &World) {
    rolls_there_and_back(world, &incremental(world));
}

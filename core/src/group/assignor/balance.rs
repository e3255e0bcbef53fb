//! How many partitions each member takes from each pool.
//!
//! A pool is a set of partitions that have the same subscribers. The result is as even as the
//! subscriptions allow and, of all results that even, keeps the most partitions where they are.
//! Being exact in both is what ends a cooperative rebalance in two rounds: the second starts from
//! part of the first's result, so an equally even result that moves nothing exists, and is found.
//!
//! This is a minimum-cost flow, solved by successive shortest paths. The member with the fewest
//! partitions takes one more, along the cheapest chain that ends at a pool with one to spare:
//!
//! ```text
//! member ──takes from──▶ pool ──given up by──▶ member ──takes from──▶ pool with one to spare
//!          costs 0 if it        costs 0 if it
//!          owned it, else 1     owned it, else -1
//! ```
//!
//! Each node keeps a lower bound on the cost of its cheapest chain, as in the Hungarian method. A
//! search follows only steps that agree with those bounds, and one that fails raises them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// One member's part of one pool.
#[derive(Clone)]
pub(super) struct Share {
    pub(super) pool: usize,
    /// How many of the pool's partitions it had before.
    pub(super) owned: u32,
    /// How many it gets. This starts at 0.
    pub(super) taken: u32,
}

/// Fills in `taken`. Each member has a share for each pool that it subscribes to.
pub(super) fn balance(pool_sizes: &[usize], shares: &mut [Vec<Share>]) {
    let mut unplaced: usize = pool_sizes.iter().sum();
    // Fewest partitions first, and then the cheapest chain.
    let mut queue = BinaryHeap::from_iter((0..shares.len()).map(|member| Reverse((0, 0, member))));
    let mut network = Network::new(pool_sizes, shares);
    while unplaced > 0
        && let Some(Reverse((mut load, bound, member))) = queue.pop()
    {
        // If the bound has risen since it was queued, another member may now be cheaper.
        if network.nodes[member].bound == Some(bound) && network.grow(member) {
            load += 1_usize;
            unplaced -= 1;
        }
        if let Some(bound) = network.nodes[member].bound {
            queue.push(Reverse((load, bound, member)));
        }
    }
}

/// A member, and the index of one of its shares.
type Edge = (usize, usize);

struct Network<'a> {
    shares: &'a mut [Vec<Share>],
    /// For each pool, the shares that have taken something.
    holders: Vec<BTreeSet<Edge>>,
    /// The members, and then the pools.
    nodes: Vec<Node>,
    /// For each member, how many of its shares had nothing for it directly, at its present bound.
    passed: Vec<usize>,
    /// Counts searches.
    search: usize,
}

struct Node {
    /// A pool's partitions that nobody has taken yet.
    spare: usize,
    /// No chain from here costs less. `None` once it is known that there is no chain.
    bound: Option<i32>,
    /// The last search that came here, and how it came.
    seen_in: usize,
    via: Edge,
}

struct Step {
    edge: Edge,
    to: usize,
    cost: i32,
}

impl<'a> Network<'a> {
    fn new(pool_sizes: &[usize], shares: &'a mut [Vec<Share>]) -> Self {
        let spares = std::iter::repeat_n(&0, shares.len()).chain(pool_sizes);
        let nodes = spares.map(|&spare| Node {
            spare,
            bound: Some(0),
            seen_in: 0,
            via: (0, 0),
        });
        Self {
            nodes: nodes.collect(),
            holders: vec![BTreeSet::new(); pool_sizes.len()],
            passed: vec![0; shares.len()],
            shares,
            search: 0,
        }
    }

    /// Gives `member` one more partition if that costs no more than its bound.
    ///
    /// Otherwise raises the bound until it is exact or there is no chain. Stopping sooner would let
    /// two members with no chain raise each other's bounds for ever.
    fn grow(&mut self, member: usize) -> bool {
        let mut raised = false;
        while self.nodes[member].bound.is_some() {
            match self.find_spare(member) {
                Ok(_) if raised => break,
                Ok(pool) => {
                    self.hand_along(pool, member);
                    return true;
                }
                Err(visited) => self.raise(&visited),
            }
            raised = true;
        }
        false
    }

    /// Searches depth first, by steps that have no slack, for a pool with a partition to spare.
    /// Returns its node, or else the nodes that were visited.
    fn find_spare(&mut self, member: usize) -> Result<usize, Vec<usize>> {
        self.search += 1;
        self.nodes[member].seen_in = self.search;
        if let Some(pool) = self.find_spare_nearby(member) {
            return Ok(pool);
        }
        let (mut pending, mut visited) = (vec![member], Vec::new());
        while let Some(node) = pending.pop() {
            visited.push(node);
            for step in steps(self.shares, &self.holders, node) {
                if self.slack(node, &step) != Some(0) {
                    continue;
                }
                let reached = &mut self.nodes[step.to];
                (reached.seen_in, reached.via) = (self.search, step.edge);
                if reached.spare > 0 {
                    return Ok(step.to);
                }
                pending.push(step.to);
            }
        }
        Err(visited)
    }

    /// Most chains have one step. Resuming where the member last found one keeps it from passing
    /// the same empty pools for every partition.
    fn find_spare_nearby(&mut self, member: usize) -> Option<usize> {
        while self.passed[member] < self.shares[member].len() {
            let step = take(self.shares, (member, self.passed[member]));
            if self.nodes[step.to].spare > 0 && self.slack(member, &step) == Some(0) {
                self.nodes[step.to].via = step.edge;
                return Some(step.to);
            }
            self.passed[member] += 1;
        }
        None
    }

    /// Moves one partition along each step of the chain that the search found.
    fn hand_along(&mut self, mut node: usize, member: usize) {
        let members = self.shares.len();
        self.nodes[node].spare -= 1;
        while node != member {
            let edge @ (holder, index) = self.nodes[node].via;
            let share = &mut self.shares[holder][index];
            if node == holder {
                share.taken -= 1;
                node = members + share.pool;
            } else {
                share.taken += 1;
                node = holder;
            }
            match share.taken {
                0 => self.holders[share.pool].remove(&edge),
                _ => self.holders[share.pool].insert(edge),
            };
        }
    }

    /// Every chain from a node of a failed search has to leave its nodes, and so pays at least the
    /// least slack of the steps that do.
    fn raise(&mut self, visited: &[usize]) {
        let least_from = |&node: &usize| {
            let steps = steps(self.shares, &self.holders, node);
            steps.filter_map(|step| self.slack(node, &step)).min()
        };
        let least = visited.iter().filter_map(least_from).min();
        for &node in visited {
            let bound = &mut self.nodes[node].bound;
            *bound = bound.zip(least).map(|(bound, slack)| bound + slack);
            if let Some(passed) = self.passed.get_mut(node) {
                *passed = 0;
            }
        }
    }

    /// By how much a step exceeds the bounds, unless it leads nowhere or to a node already seen.
    #[inline]
    fn slack(&self, from: usize, step: &Step) -> Option<i32> {
        let to = &self.nodes[step.to];
        if to.seen_in == self.search {
            return None;
        }
        Some(step.cost + to.bound? - self.nodes[from].bound?)
    }
}

/// The step from a member to the pool of one of its shares.
fn take(shares: &[Vec<Share>], edge @ (member, index): Edge) -> Step {
    let share = &shares[member][index];
    Step {
        edge,
        to: shares.len() + share.pool,
        cost: i32::from(share.taken >= share.owned),
    }
}

/// The steps that leave a node: to a member's pools, or to a pool's holders.
fn steps<'a>(
    shares: &'a [Vec<Share>],
    holders: &'a [BTreeSet<Edge>],
    node: usize,
) -> impl Iterator<Item = Step> + 'a {
    let own = shares.get(node).map_or(0, Vec::len);
    let takes = (0..own).map(move |index| take(shares, (node, index)));
    let holders = node.checked_sub(shares.len()).map(|pool| &holders[pool]);
    let gives = holders.into_iter().flatten().map(|&(member, index)| {
        let share = &shares[member][index];
        Step {
            edge: (member, index),
            to: member,
            cost: -i32::from(share.taken > share.owned),
        }
    });
    takes.chain(gives)
}

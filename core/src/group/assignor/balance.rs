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
use std::collections::BinaryHeap;

/// One member's part of one pool.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) member: usize,
    pub(super) pool: usize,
    /// How many of the pool's partitions it had before.
    pub(super) owned: usize,
    /// How many it gets. This starts at 0.
    pub(super) taken: usize,
}

/// Fills in `taken`. There is a share for each subscriber of each pool.
pub(super) fn balance(members: usize, pool_sizes: &[usize], shares: &mut [Share]) {
    let mut network = Network::new(members, pool_sizes, shares);
    let mut unplaced: usize = pool_sizes.iter().sum();
    // Fewest partitions first, and then the cheapest chain.
    let mut queue = BinaryHeap::from_iter((0..members).map(|member| Reverse((0, 0, member))));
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

struct Network<'a> {
    members: usize,
    /// The members, and then the pools.
    nodes: Vec<Node>,
    /// Each node's shares.
    edges: Vec<Vec<usize>>,
    shares: &'a mut [Share],
    /// Counts searches.
    search: usize,
    visited: Vec<usize>,
    pending: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Node {
    /// A pool's partitions that nobody has taken yet.
    spare: usize,
    /// No chain from here costs less. `None` once it is known that there is no chain.
    bound: Option<i32>,
    /// The last search that came here, and the share by which it came.
    seen_in: usize,
    via: usize,
}

impl<'a> Network<'a> {
    fn new(members: usize, pool_sizes: &[usize], shares: &'a mut [Share]) -> Self {
        let spares = std::iter::repeat_n(&0, members).chain(pool_sizes);
        let nodes = Vec::from_iter(spares.map(|&spare| Node {
            spare,
            bound: Some(0),
            seen_in: 0,
            via: 0,
        }));
        let mut edges = vec![Vec::new(); nodes.len()];
        for (index, share) in shares.iter().enumerate() {
            edges[share.member].push(index);
            edges[members + share.pool].push(index);
        }
        Self {
            members,
            nodes,
            edges,
            shares,
            search: 0,
            visited: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Gives `member` one more partition if that costs no more than its bound. Otherwise raises it.
    fn grow(&mut self, member: usize) -> bool {
        let Some(mut node) = self.find_spare(member) else {
            self.settle(member);
            return false;
        };
        self.nodes[node].spare -= 1;
        while node != member {
            let share = &mut self.shares[self.nodes[node].via];
            if node < self.members {
                share.taken -= 1;
                node = self.members + share.pool;
            } else {
                share.taken += 1;
                node = share.member;
            }
        }
        true
    }

    /// After a failed search, raises `member`'s bound until it is exact or there is no chain.
    ///
    /// Stopping sooner would let two members with no chain raise each other's bounds for ever.
    fn settle(&mut self, member: usize) {
        self.raise_visited();
        while self.nodes[member].bound.is_some() && self.find_spare(member).is_none() {
            self.raise_visited();
        }
    }

    /// Searches depth first for a pool with a partition to spare, by steps that have no slack.
    fn find_spare(&mut self, member: usize) -> Option<usize> {
        self.search += 1;
        self.visited.clear();
        self.pending.clear();
        self.nodes[member].seen_in = self.search;
        self.pending.push(member);
        while let Some(node) = self.pending.pop() {
            self.visited.push(node);
            for &share in &self.edges[node] {
                let Some((to, 0)) = self.step(node, share) else {
                    continue;
                };
                let reached = &mut self.nodes[to];
                (reached.seen_in, reached.via) = (self.search, share);
                if reached.spare > 0 {
                    return Some(to);
                }
                self.pending.push(to);
            }
        }
        None
    }

    /// Every chain from a node of the failed search has to leave its nodes, and so pays at least
    /// the least slack of the steps that do.
    fn raise_visited(&mut self) {
        let exits = self.visited.iter().flat_map(|&node| {
            let (this, shares) = (&*self, self.edges[node].iter());
            shares.filter_map(move |&share| this.step(node, share))
        });
        let least = exits.map(|(_, slack)| slack).min();
        for &node in &self.visited {
            let bound = &mut self.nodes[node].bound;
            *bound = bound.zip(least).map(|(bound, slack)| bound + slack);
        }
    }

    /// Where a share leads from `node`, and by how much that step exceeds the bounds.
    ///
    /// `None` if it cannot be taken, or leads to where this search has been.
    #[inline]
    fn step(&self, node: usize, share: usize) -> Option<(usize, i32)> {
        let share = &self.shares[share];
        let (to, cost) = if node < self.members {
            (
                self.members + share.pool,
                i32::from(share.taken >= share.owned),
            )
        } else if share.taken > 0 {
            (share.member, -i32::from(share.taken > share.owned))
        } else {
            return None;
        };
        if self.nodes[to].seen_in == self.search {
            return None;
        }
        Some((to, cost + self.nodes[to].bound? - self.nodes[node].bound?))
    }
}

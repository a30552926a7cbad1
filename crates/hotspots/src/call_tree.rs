//! Sums samples by call stack in bounded memory.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::profile::Weight;

/// Past this many nodes, a new stack keeps only its innermost instruction. A node takes about 50 bytes.
const MAX_NODES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Parent {
    /// The node is an outermost frame, under the set of labels with this index.
    Labels(u32),
    Node(u32),
}

/// Stacks that share their outer frames share nodes.
pub(crate) struct CallTree<Code> {
    nodes: IndexMap<(Parent, Code), Weight, RandomState>,
    max_nodes: usize,
    /// The samples that lost their callers because the tree was full.
    pub shortened: u64,
}

impl<Code: Copy + Eq + Hash> CallTree<Code> {
    pub fn new() -> Self {
        Self {
            nodes: IndexMap::default(),
            max_nodes: MAX_NODES,
            shortened: 0,
        }
    }

    /// `stack` is innermost first, and not empty.
    pub fn add(&mut self, labels: u32, stack: &[Code], weight: Weight) {
        let is_full = self.nodes.len() >= self.max_nodes;
        let mut parent = Parent::Labels(labels);
        for (depth, &code) in stack.iter().enumerate().rev() {
            if is_full && stack.len() > 1 && !self.nodes.contains_key(&(parent, code)) {
                self.shortened += weight.samples;
                return self.add(labels, &stack[..1], weight);
            }
            let entry = self.nodes.entry((parent, code));
            parent = Parent::Node(entry.index() as u32);
            let own_weight = entry.or_default();
            if depth == 0 {
                *own_weight += weight;
            }
        }
    }

    /// Each stack that was added, innermost first, with its labels' index and its weight.
    pub fn stacks(&self) -> impl Iterator<Item = (u32, Vec<Code>, Weight)> {
        let sampled = self.nodes.iter().filter(|(_, weight)| weight.samples > 0);
        sampled.map(|(&(mut parent, code), &weight)| {
            let mut stack = vec![code];
            loop {
                match parent {
                    Parent::Labels(labels) => return (labels, stack, weight),
                    Parent::Node(index) => {
                        let (&(outer, code), _) = self
                            .nodes
                            .get_index(index as usize)
                            .expect("no node is removed");
                        stack.push(code);
                        parent = outer;
                    }
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Sums = BTreeMap<(u32, Vec<u8>), u64>;

    fn fill(tree: &mut CallTree<u8>) -> Sums {
        let mut random = fastrand::Rng::with_seed(1);
        let mut added = Sums::new();
        for _ in 0..5000 {
            let stack: Vec<u8> = (0..random.usize(1..8)).map(|_| random.u8(..5)).collect();
            let (labels, count) = (random.u32(..2), random.u64(1..1000));
            tree.add(labels, &stack, Weight { count, samples: 1 });
            *added.entry((labels, stack)).or_default() += count;
        }
        added
    }

    fn sums(tree: &CallTree<u8>) -> Sums {
        tree.stacks()
            .map(|(labels, stack, weight)| ((labels, stack), weight.count))
            .collect()
    }

    #[test]
    fn stacks_come_out_as_they_went_in() {
        let mut tree = CallTree::new();
        let added = fill(&mut tree);
        assert_eq!(sums(&tree), added);
        assert_eq!(tree.shortened, 0);
    }

    #[test]
    fn a_full_tree_stops_growing_and_keeps_each_instructions_count() {
        let by_leaf = |sums: Sums| {
            let mut leaves = BTreeMap::<_, u64>::new();
            for ((labels, stack), count) in sums {
                *leaves.entry((labels, stack[0])).or_default() += count;
            }
            leaves
        };
        let mut tree = CallTree {
            max_nodes: 100,
            ..CallTree::new()
        };
        let added = fill(&mut tree);
        assert!(tree.nodes.len() < 120 && tree.shortened > 0);
        assert_eq!(by_leaf(sums(&tree)), by_leaf(added));
    }
}

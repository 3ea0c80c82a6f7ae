//! Whether an operator's state stays bounded while its input goes on for ever, and the reason in words.

use crate::{Aggregator, Call, Node, Plan};

impl Plan {
    /// What bounds its own operator's state, if something does.
    pub fn bound(&self) -> Option<&'static str> {
        let expires = |side: u8| self.expiries.iter().any(|expiry| expiry.side == side);
        Some(match &self.node {
            Node::Join { .. } if expires(0) && expires(1) => {
                "rows go once no later row can match them"
            }
            Node::Join { .. } => return None,
            Node::Closed { .. } => "rows wait until their window closes",
            Node::Stored { .. } if expires(0) => "rows go after the time that is retained",
            Node::AsOf { .. } if expires(0) => {
                "behind the watermark, each key keeps only its latest row"
            }
            _ if expires(0) => "a window goes when it closes",
            Node::Timed { .. } => "rows go when their time is over",
            Node::Aggregate { input, grouping } if grouping.keys.is_empty() => {
                let is_small = |call: &Call| {
                    Aggregator::new(call, &input.types, input.append_only)
                        .is_ok_and(|it| it.is_small())
                };
                grouping.calls.iter().all(is_small).then_some("it has one small group")?
            }
            Node::Window { input, windowing }
                if windowing.partition_keys == 0 && input.append_only =>
            {
                windowing
                    .bound
                    .filter(|bound| bound.last < usize::MAX)
                    .map(|_| "it has only the first rows")?
            }
            _ => return None,
        })
    }

    /// Why event time does not let its operator's state go.
    pub fn why_unbounded(&self) -> &'static str {
        match &self.node {
            Node::Aggregate { .. } => {
                "no key of its groups is a window of a time under a watermark"
            }
            Node::Join { .. } => {
                "its join does not keep both sides within a distance of each other's time under a watermark"
            }
            Node::AsOf { .. } => {
                "its as-of join does not look back between two times under watermarks"
            }
            Node::Sequence { windowing, .. } if windowing.session_gap().is_some() => {
                "the time of its sessions has no watermark"
            }
            Node::Window { .. } | Node::Sequence { .. } => {
                "no key of its partitions is a window of a time under a watermark"
            }
            Node::Recursive { .. } => "a recursion keeps all its rows, whatever the watermark",
            _ => "it keeps all its rows, whatever the watermark",
        }
    }
}

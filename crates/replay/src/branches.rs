//! Estimates what side branches would add: second and third choices, checked in the same pass as the draft.
//!
//! A branch is one token beside a drafted one. If the target chooses it, the round gains one token more. The estimate is
//! generous: the branches' chances and the bar that they must clear are fitted on the same answers, finding them costs
//! nothing, and neither does moving an accepted one into the cache.

use std::collections::BTreeMap;

use foretoken_core::Token;

use crate::costs::seconds;
use crate::{Costs, Recording, Run, geometric_mean};

/// Longer matches than this count alike.
const LONGEST_MATCH: usize = 4;

struct Branch {
    /// Branches of one kind are taken to be equally likely.
    kind: [usize; 3],
    /// The chance that the target accepts the drafted tokens before it.
    reach: f64,
    /// Whether the target has, and if so whether it then chose this token.
    is_right: Option<bool>,
}

/// Tokens per second with the best choice of branches, over those without.
pub fn gain(answers: &[(&Recording, Run)], costs: &Costs, has_model: bool) -> f64 {
    let all: Vec<Vec<Vec<Branch>>> =
        answers.iter().map(|(recording, run)| branches(recording, run, has_model)).collect();
    let mut counts = BTreeMap::<[usize; 3], [f64; 2]>::new();
    for (kind, is_right) in all.iter().flatten().flatten().filter_map(|it| Some((it.kind, it.is_right?))) {
        let [right, tried] = counts.entry(kind).or_default();
        (*right, *tried) = (*right + f64::from(is_right), *tried + 1.0);
    }
    let chance = |branch: &Branch| branch.reach * counts.get(&branch.kind).map_or(0.0, |[right, tried]| right / tried);

    // `price` is the number of tokens that a second of the pass must bring.
    let gain_at = |price: f64| {
        geometric_mean(answers.iter().zip(&all).map(|((_, run), rounds)| {
            let (mut tokens, mut extra) = (0.0, 0.0);
            for (draft, branches) in run.drafts.iter().zip(rounds) {
                let mut sorted: Vec<&Branch> = branches.iter().collect();
                sorted.sort_by(|a, b| chance(b).total_cmp(&chance(a)));
                let cost = |count| seconds(&costs.target, 1 + draft + count) - seconds(&costs.target, 1 + draft);
                let value =
                    |count: usize| sorted[..count].iter().map(|it| chance(it)).sum::<f64>() - price * cost(count);
                let count = (0..=sorted.len()).max_by(|&a, &b| value(a).total_cmp(&value(b))).unwrap_or(0);
                tokens += f64::from(sorted[..count].iter().any(|it| it.is_right == Some(true)));
                extra += cost(count).max(0.0);
            }
            let (length, time) = ((run.times.len() - 1) as f64, run.times[run.times.len() - 1]);
            (1.0 + tokens / length) / (1.0 + extra / time)
        }))
    };
    (1..=16).map(|step| gain_at(0.25 * f64::from(step) / seconds(&costs.target, 1))).fold(1.0, f64::max)
}

/// Those that each round could have had.
fn branches(recording: &Recording, run: &Run, has_model: bool) -> Vec<Vec<Branch>> {
    let (mut rounds, mut start) = (Vec::new(), 1);
    for chain in &run.chains {
        let mut text = [&recording.prompt[..], &recording.answer[..start]].concat();
        let (mut round, mut reach, mut is_reached, mut accepted) = (Vec::new(), 1.0, true, 0);
        for (place, drafted) in (start..recording.answer.len()).zip(chain.iter().map(Some).chain([None])) {
            // The draft model has not looked past the end of the draft.
            let of_model = recording.choices.get(place).filter(|_| has_model && drafted.is_some());
            let of_model =
                of_model.into_iter().flatten().map(|&(token, it)| (token, [0, 0, (it.sqrt() * 10.0) as usize]));
            let mut taken = Vec::from_iter(drafted.map(|it| it.0));
            for (token, kind) in of_model.chain(continuations(&text)) {
                if !taken.contains(&token) {
                    taken.push(token);
                    round.push(Branch { kind, reach, is_right: is_reached.then(|| recording.answer[place] == token) });
                }
            }
            let Some(&(token, probability)) = drafted else { break };
            is_reached &= recording.answer[place] == token;
            (reach, accepted) = (reach * probability, accepted + usize::from(is_reached));
            text.push(token);
        }
        rounds.push(round);
        start = recording.answer.len().min(start + accepted + 1);
    }
    rounds
}

/// The three tokens that have followed the longest matches of the text's end, the more frequent first.
fn continuations(text: &[Token]) -> Vec<(Token, [usize; 3])> {
    let mut found = BTreeMap::<Token, (usize, usize)>::new();
    for end in 1..text.len() {
        let pairs = text[..end].iter().rev().zip(text.iter().rev());
        let length = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
        let best = found.entry(text[end]).or_default();
        *best = if length == best.0 { (length, best.1 + 1) } else { (length, 1).max(*best) };
    }
    let mut sorted = Vec::from_iter(found);
    sorted.sort_by_key(|&(_, rank)| std::cmp::Reverse(rank));
    sorted.into_iter().take(3).enumerate().map(|(rank, (token, (length, _)))| (token, [1, rank, length])).collect()
}

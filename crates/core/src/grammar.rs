//! The grammar that binds the target, as far as it can be asked about tokens. Its rules stay hidden.

use std::sync::Arc;

use crate::Token;

/// One state of a grammar.
pub trait Grammar: Send + Sync {
    /// A copy that goes on by itself.
    fn fork(&self) -> Box<dyn Grammar>;
    /// Those of the tokens that can come next. A grammar that cannot tell allows all.
    fn allowed(&self, tokens: &[Token]) -> Vec<Token>;
    /// Moves past a token, and returns whether it was allowed. After false, the state is of no more use.
    fn advance(&mut self, token: Token) -> bool;
}

/// A state that stays as it is.
#[derive(Clone)]
pub struct SharedGrammar(pub Arc<dyn Grammar>);

impl SharedGrammar {
    /// The state after these tokens, if it allows them.
    pub fn after(&self, tokens: &[Token]) -> Option<Box<dyn Grammar>> {
        let mut grammar = self.0.fork();
        tokens.iter().all(|&token| grammar.advance(token)).then_some(grammar)
    }
}

impl std::fmt::Debug for SharedGrammar {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a grammar")
    }
}

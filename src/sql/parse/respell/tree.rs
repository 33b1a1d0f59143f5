//! Tokens grouped by their brackets, so that a rewrite sees one level of a statement at a time.

use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::sql::dialect::is_word;

#[derive(Clone, Debug)]
pub enum Tree {
    Leaf(TokenWithSpan),
    /// `close` is `None` where the text ends first. The parser will report that.
    Group {
        open: TokenWithSpan,
        items: Vec<Tree>,
        close: Option<TokenWithSpan>,
    },
}

/// Leaves out white space and comments.
pub fn group(tokens: Vec<TokenWithSpan>) -> Vec<Tree> {
    let mut enclosing: Vec<(Vec<Tree>, TokenWithSpan)> = Vec::new();
    let mut items = Vec::new();
    for each in tokens {
        match each.token {
            Token::Whitespace(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => {
                enclosing.push((std::mem::take(&mut items), each));
            }
            Token::RParen | Token::RBracket | Token::RBrace if let Some((outer, open)) = enclosing.pop() => {
                let inner = std::mem::replace(&mut items, outer);
                items.push(Tree::Group { open, items: inner, close: Some(each) });
            }
            _ => items.push(Tree::Leaf(each)),
        }
    }
    while let Some((outer, open)) = enclosing.pop() {
        let inner = std::mem::replace(&mut items, outer);
        items.push(Tree::Group { open, items: inner, close: None });
    }
    items
}

pub fn flatten(trees: Vec<Tree>, tokens: &mut Vec<TokenWithSpan>) {
    for tree in trees {
        match tree {
            Tree::Leaf(token) => tokens.push(token),
            Tree::Group { open, items, close } => {
                tokens.push(open);
                flatten(items, tokens);
                tokens.extend(close);
            }
        }
    }
}

impl Tree {
    /// For a group, its opening bracket.
    fn first(&self) -> &TokenWithSpan {
        let (Self::Leaf(first) | Self::Group { open: first, .. }) = self;
        first
    }

    pub fn token(&self) -> &Token {
        &self.first().token
    }

    /// Whether it is one of these words, which are separated by spaces.
    pub fn is(&self, any_of: &str) -> bool {
        self.is_name() && any_of.split(' ').any(|word| is_word(self.token(), word))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.token(), Token::Word(_))
    }

    /// Whether `next` follows this token with no space between.
    pub fn touches(&self, next: &Self) -> bool {
        self.first().span.end == next.first().span.start
    }

    /// What is inside, if it is a pair of round brackets.
    pub fn in_brackets(&self) -> Option<&[Tree]> {
        match self {
            Self::Group { open, items, close: Some(_) } if open.token == Token::LParen => Some(items),
            _ => None,
        }
    }

    /// Makes tokens that an error will blame on this one.
    pub fn maker(&self) -> Maker {
        Maker(self.first().span)
    }
}

/// Whether `items` start with these words, which are separated by spaces.
pub fn starts_with(items: &[Tree], words: &str) -> bool {
    words.split(' ').enumerate().all(|(at, word)| items.get(at).is_some_and(|item| item.is(word)))
}

pub fn split_at_commas(items: &[Tree]) -> impl Iterator<Item = &[Tree]> {
    items.split(|item| *item.token() == Token::Comma)
}

#[derive(Clone, Copy)]
pub struct Maker(Span);

impl Maker {
    pub fn token(self, token: Token) -> Tree {
        Tree::Leaf(TokenWithSpan::new(token, self.0))
    }

    /// Keywords, which are separated by spaces.
    pub fn words(self, words: &str) -> Vec<Tree> {
        words.split(' ').map(|word| self.token(Token::make_keyword(word))).collect()
    }

    pub fn name(self, name: &str) -> Tree {
        self.token(Token::make_word(name, Some('"')))
    }

    pub fn brackets(self, items: Vec<Tree>) -> Tree {
        let open = TokenWithSpan::new(Token::LParen, self.0);
        Tree::Group { open, items, close: Some(TokenWithSpan::new(Token::RParen, self.0)) }
    }

    /// `(item, …)`.
    pub fn list(self, items: &[Vec<Tree>]) -> Tree {
        self.brackets(items.join(&self.token(Token::Comma)))
    }

    pub fn call(self, function: &str, args: &[Vec<Tree>]) -> Vec<Tree> {
        vec![self.name(function), self.list(args)]
    }
}

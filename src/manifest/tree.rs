//! A YAML document as the JSON that kubectl makes of it, with the line of each part.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::yaml::line;

pub enum Tree {
    Scalar(Value),
    List(Vec<Part>),
    /// Without the members that are null.
    Map(BTreeMap<String, Part>),
}

pub struct Part {
    /// That of its key, if it has one.
    pub line: u64,
    pub tree: Tree,
}

impl From<Spanned<Tree>> for Part {
    fn from(spanned: Spanned<Tree>) -> Part {
        Part { line: line(&spanned), tree: spanned.value }
    }
}

impl Part {
    /// A member by its key, or an item by its number.
    pub fn get(&self, step: &str) -> Option<&Part> {
        match &self.tree {
            Tree::Scalar(_) => None,
            Tree::List(items) => items.get(step.parse::<usize>().ok()?),
            Tree::Map(members) => members.get(step),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Tree::Scalar(scalar) = &self.tree { scalar.as_str() } else { None }
    }

    pub fn json(&self) -> Value {
        match &self.tree {
            Tree::Scalar(scalar) => scalar.clone(),
            Tree::List(items) => items.iter().map(Part::json).collect(),
            Tree::Map(members) => members.iter().map(|(key, member)| (key, member.json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Tree, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    /// kubectl sends 2.0 as 2.
    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.to_string().parse::<i64>().map_or(value.into(), Value::from)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let items = std::iter::from_fn(|| list.next_element::<Spanned<Tree>>().transpose());
        items.map(|item| item.map(Part::from)).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((key, tree)) = map.next_entry::<Spanned<Value>, Tree>()? {
            if !matches!(tree, Tree::Scalar(Value::Null)) {
                let name = key.value.as_str().map_or_else(|| key.value.to_string(), str::to_owned);
                members.insert(name, Part { line: line(&key), tree });
            }
        }
        Ok(Tree::Map(members))
    }
}

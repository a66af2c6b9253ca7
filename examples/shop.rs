//! Orders are priced quickly, until one misses the cache.

use std::collections::HashMap;
use std::hint::black_box;

struct Prices {
    cache: HashMap<u64, u64>,
}

impl Prices {
    #[inline(never)]
    fn get(&mut self, item: u64) -> u64 {
        *self.cache.entry(item).or_insert_with(|| compute(item))
    }
}

#[inline(never)]
fn compute(item: u64) -> u64 {
    (0..100_000).fold(item, |sum, step| black_box(sum.wrapping_mul(31) ^ step)) % 100
}

#[inline(never)]
fn checkout(prices: &mut Prices, order: u64) -> u64 {
    prices.get(order % 7) + prices.get(order / 200)
}

fn main() {
    let mut prices = Prices {
        cache: HashMap::new(),
    };
    let total: u64 = (0..20_000).map(|order| checkout(&mut prices, order)).sum();
    println!("total {total}");
}

use std::hint::black_box;

trait Shape {
    fn area(&self) -> u32;
}
struct Square<T>(T);
impl<T: Copy + Into<u32>> Shape for Square<T> {
    #[inline(never)]
    fn area(&self) -> u32 {
        self.0.into() * 4
    }
}

struct Guard(u32);
impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(self.0);
    }
}

#[inline(never)]
fn check<T: PartialEq + Default>(value: T) {
    if value == T::default() {
        std::panic::resume_unwind(Box::new(()));
    }
}

#[inline(never)]
fn foo(n: u32) -> u32 {
    let _guard = Guard(n);
    check(n % 3);
    black_box(&Square(n as u8) as &dyn Shape).area()
}

#[inline(never)]
fn outside() {
    black_box(());
}

fn main() {
    for n in 0..6 {
        let result = std::panic::catch_unwind(|| foo(black_box(n)));
        outside();
        println!("{:?}", result.ok());
    }
}

//! `nexmark-events TABLE EVENTS` prints the rows of `person`, `auction` or `bid` that are among the
//! generator's first so many events. It has its default settings, but for a fixed start. No value
//! has a comma or a quote.

use std::io::{self, BufWriter, Write};

use chrono::DateTime;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event, Person};

/// 2025-03-01 07:59:00 in UTC, so that the events pass from night to day, as q14 calls them.
const START_MILLIS: u64 = 1_740_815_940_000;

fn time(millis: u64) -> impl std::fmt::Display {
    let time = DateTime::from_timestamp_millis(millis as i64).expect("it is near the start");
    time.format("%Y-%m-%d %H:%M:%S%.3f")
}

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [table, events] = &arguments[..] else {
        return Err(io::Error::other("give a table and a number of events"));
    };
    let events = events.parse().map_err(io::Error::other)?;
    let config = NexmarkConfig { base_time: START_MILLIS, ..NexmarkConfig::default() };
    let mut out = BufWriter::new(io::stdout().lock());
    for event in EventGenerator::new(config).take(events) {
        match (table.as_str(), event) {
            ("person", Event::Person(person)) => {
                let Person { id, name, email_address, credit_card, city, state, extra, .. } =
                    person;
                let ts = time(person.date_time);
                writeln!(
                    out,
                    "{id},{name},{email_address},{credit_card},{city},{state},{ts},{extra}"
                )?;
            }
            ("auction", Event::Auction(auction)) => {
                let Auction { id, item_name, description, initial_bid, reserve, .. } = auction;
                let Auction { seller, category, extra, .. } = auction;
                let (ts, expires) = (time(auction.date_time), time(auction.expires));
                write!(out, "{id},{item_name},{description},{initial_bid},{reserve},")?;
                writeln!(out, "{ts},{expires},{seller},{category},{extra}")?;
            }
            ("bid", Event::Bid(bid)) => {
                let Bid { auction, bidder, price, channel, url, date_time, extra } = bid;
                let ts = time(date_time);
                writeln!(out, "{auction},{bidder},{price},{channel},{url},{ts},{extra}")?;
            }
            _ => {}
        }
    }
    out.flush()
}

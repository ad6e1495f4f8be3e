// Package orderno issues order numbers: Snowflake ids that carry a few bits of
// their owner's id, the gene, so that the number alone names its shard.
//
// The default [Layout] is
//
//	0 | 41 time (ms) | 6 machine | 4 gene | 12 sequence
//
// A [Generator] issues numbers, an [ID] holds one, and the Layout reads it back.
// A [Format] writes it for people, as in SO2026….
//
// A durable store hands out disjoint pieces of the number space, each once: a
// machine id with a span of milliseconds, or a range of a counter. The clock
// only chooses where in its piece a generator stands, so no clock can make a
// number repeat. [Fixed] has no store unless it serves a cluster, and otherwise
// trusts the clock across restarts.
package orderno

// Package orderno issues order numbers: Snowflake ids that carry a few bits of
// their owner's id, the gene, so that the number alone names its shard.
//
// The default [Layout] is
//
//	0 | 41 time (ms) | 6 machine | 4 gene | 12 sequence
//
// A [Generator] issues numbers, an [ID] holds one, and the Layout reads it back.
package orderno

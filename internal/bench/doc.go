// Package bench has only benchmarks, which run shardgene beside its peers; see docs/performance.md.
package bench

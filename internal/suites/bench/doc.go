// Package bench has only benchmarks, which run shardgene beside its peers; see docs/reference/performance.md.
package bench

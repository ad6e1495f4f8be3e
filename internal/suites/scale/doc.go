// Package scale holds the tests that take a cluster of many shards through its life on real MySQL.
package scale

//go:build shardgene_nosqlite

package config

const driverChoice = "must be mysql, since this program was built with the tag shardgene_nosqlite"

func sqliteKind() (driverKind, bool) { return driverKind{}, false }

// Package layouttest supports property tests over random layouts.
package layouttest

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shardgene/shardgene/orderno"
)

// Check runs a property with a fixed seed, unless -rapid.seed gives another.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

// DrawNumber returns any number of the layout.
func DrawNumber(t *rapid.T, l orderno.Layout) orderno.ID {
	bits := l.TimeBits + l.DatacenterBits + l.MachineBits + l.GeneBits + l.SequenceBits + l.TagBits
	return orderno.ID(rapid.Int64Range(1, 1<<bits-1).Draw(t, "number"))
}

// DrawFormat returns a format that suits any layout from [Draw].
func DrawFormat(t *rapid.T) orderno.Format {
	f := orderno.Format{Prefix: rapid.StringMatching(`[A-Z]{0,8}`).Draw(t, "prefix"),
		Dated: rapid.Bool().Draw(t, "dated"), CheckDigit: rapid.Bool().Draw(t, "check")}
	if f.Dated {
		f.Zone = rapid.StringMatching(`([-+](0\d|1[0-4]):(00|30|45))?`).Draw(t, "zone")
	}
	return f
}

// Draw returns a valid layout that lasts for at least 12 days from its epoch.
func Draw(t *rapid.T) orderno.Layout {
	left := 63
	width := func(name string, low, top, keep int) int {
		n := rapid.IntRange(low, min(top, left-keep)).Draw(t, name)
		left -= n
		return n
	}
	return orderno.Layout{
		TimeBits:       width("time", 30, 45, 2),
		GeneBits:       width("gene", 0, 10, 2),
		MachineBits:    width("machine", 1, 12, 1),
		SequenceBits:   width("sequence", 1, 14, 0),
		DatacenterBits: width("datacenter", 0, 5, 0),
		TagBits:        width("tag", 0, 10, 0),
		Epoch:          time.UnixMilli(rapid.Int64Range(-1e12, 2e12).Draw(t, "epoch")),
		GeneLast:       rapid.Bool().Draw(t, "geneLast"),
		HashKeys:       rapid.Bool().Draw(t, "hashKeys"),
	}
}

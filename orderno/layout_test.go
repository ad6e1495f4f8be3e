package orderno_test

import (
	"hash/crc32"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shardgene/shardgene/internal/layouttest"
	"github.com/shardgene/shardgene/orderno"
)

func layoutFor(t *testing.T, geneBits int) orderno.Layout {
	t.Helper()
	layout, err := orderno.LayoutFor(geneBits)
	require.NoError(t, err)
	return layout
}

func cityLayout(geneLast bool) orderno.Layout {
	return orderno.Layout{TimeBits: 41, MachineBits: 4, GeneBits: 4, SequenceBits: 6, TagBits: 8, GeneLast: geneLast}
}

// These numbers were computed apart from the package. Stored numbers depend on
// them: a failure here is never fixed by changing a vector.
func TestPinnedBits(t *testing.T) {
	const key = 1000154
	at := time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC)
	for _, v := range []struct {
		name                  string
		layout                orderno.Layout
		datacenter, tag, gene int
		id                    orderno.ID
	}{
		{"default", orderno.DefaultLayout(), 0, 0, 10, 2006924430236033033},
		{"zero", orderno.Layout{}, 0, 0, 10, 2006924430236033033},
		{"1 gene bits", layoutFor(t, 1), 0, 0, 0, 2006924430235705353},
		{"2 gene bits", layoutFor(t, 2), 0, 0, 2, 2006924430235754505},
		{"3 gene bits", layoutFor(t, 3), 0, 0, 2, 2006924430235836425},
		{"4 gene bits", layoutFor(t, 4), 0, 0, 10, 2006924430236033033},
		{"5 gene bits", layoutFor(t, 5), 0, 0, 26, 2006924430236426249},
		{"6 gene bits", layoutFor(t, 6), 0, 0, 26, 2006924430237081609},
		{"7 gene bits", layoutFor(t, 7), 0, 0, 90, 2006924430236038153},
		{"8 gene bits", layoutFor(t, 8), 0, 0, 218, 2006924430236047881},
		{"9 gene bits", layoutFor(t, 9), 0, 0, 218, 2006924430236019977},
		{"10 gene bits", layoutFor(t, 10), 0, 0, 730, 2006924430236038793},
		{"classic", orderno.SnowflakeLayout(), 3, 0, 0, 2006924430236078089},
		{"browser", orderno.BrowserLayout(), 0, 0, 10, 798274997065},
		{"gene last", orderno.Layout{GeneLast: true}, 0, 0, 10, 2006924430235992218},
		{"hashed", orderno.Layout{HashKeys: true}, 0, 0, 6, 2006924430236016649},
		{"tagged", cityLayout(false), 0, 21, 10, 2006924430237141269},
		{"tagged, gene last", cityLayout(true), 0, 21, 10, 2006924430237012314},
	} {
		t.Run(v.name, func(t *testing.T) {
			want := orderno.Parts{Time: at, Datacenter: v.datacenter, Machine: 5, Gene: v.gene, Sequence: 9, Tag: v.tag}
			id, err := v.layout.Encode(want)
			require.NoError(t, err)
			require.Equal(t, v.id, id)
			parts, err := v.layout.Decode(v.id)
			require.NoError(t, err)
			require.Equal(t, want, parts)
			gene, err := v.layout.KeyGene(key)
			require.NoError(t, err)
			require.Equal(t, v.gene, gene)
			require.Equal(t, v.gene, v.layout.Gene(v.id))
		})
	}
}

func TestPinnedDescription(t *testing.T) {
	require.Equal(t,
		"v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false",
		orderno.Layout{}.String())
}

func TestDecodeInvertsEncode(t *testing.T) {
	layouttest.Check(t, func(t *rapid.T) {
		layout := layouttest.Draw(t)
		room := layout.Capacity()
		want := orderno.Parts{
			Time:       time.UnixMilli(rapid.Int64Range(layout.Epoch.UnixMilli()+1, layout.LastTime().UnixMilli()).Draw(t, "at")).UTC(),
			Datacenter: rapid.IntRange(0, room.Datacenters-1).Draw(t, "datacenter"),
			Machine:    rapid.IntRange(0, room.Machines).Draw(t, "machine"),
			Gene:       rapid.IntRange(0, room.Genes-1).Draw(t, "gene"),
			Sequence:   rapid.IntRange(0, int(room.PerGene-1)).Draw(t, "sequence"),
			Tag:        rapid.IntRange(0, room.Tags-1).Draw(t, "tag"),
		}
		want.Segment = want.Machine == room.Machines
		id, err := layout.Encode(want)
		require.NoError(t, err)
		require.Positive(t, id)
		got, err := layout.Decode(id)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, want.Gene, layout.Gene(id))
		if layout.GeneLast {
			require.EqualValues(t, want.Gene, int64(id)%int64(room.Genes))
		}
	})
}

func TestKeyGeneAgreesWithPlainArithmetic(t *testing.T) {
	layouttest.Check(t, func(t *rapid.T) {
		layout := layouttest.Draw(t)
		key := rapid.Int64Min(0).Draw(t, "key")
		text, source := strconv.FormatInt(key, 10), key
		if layout.HashKeys {
			source = int64(crc32.ChecksumIEEE([]byte(text)))
		}
		gene, err := layout.KeyGene(key)
		require.NoError(t, err)
		require.EqualValues(t, source%int64(layout.Capacity().Genes), gene)
		fromText, err := layout.StringKeyGene(text)
		require.NoError(t, err)
		require.Equal(t, gene, fromText)
	})
}

func TestStringKeys(t *testing.T) {
	const uuid = "3f2b8c1e-7a4d-4e9b-b6c2-5d8e1f0a9c37"
	gene, err := orderno.Layout{HashKeys: true}.StringKeyGene(uuid)
	require.NoError(t, err)
	require.Equal(t, 2361545391%16, gene)

	_, err = orderno.Layout{}.StringKeyGene(uuid)
	require.ErrorIs(t, err, orderno.ErrInvalidKey)
	require.ErrorContains(t, err, "HashKeys")
	_, err = orderno.Layout{HashKeys: true}.StringKeyGene("")
	require.ErrorIs(t, err, orderno.ErrInvalidKey)
}

func TestCapacityAndLastTime(t *testing.T) {
	require.Equal(t, orderno.Capacity{Datacenters: 1, Machines: 63, Genes: 16, Tags: 1, PerGene: 4096, PerMachine: 65536},
		orderno.Layout{}.Capacity())
	require.Equal(t, 15, layoutFor(t, 6).Capacity().Machines)
	require.EqualValues(t, 64, layoutFor(t, 10).Capacity().PerGene)
	require.Equal(t, time.Date(2080, 7, 10, 17, 30, 30, 208e6, time.UTC), orderno.Layout{}.LastTime())
}

func TestBadLayoutsAreRefused(t *testing.T) {
	for want, layout := range map[string]orderno.Layout{
		"41 time + 0 datacenter + 6 machine + 6 gene + 12 sequence + 0 tag = 65 bits, but a number has 63; take away 2": {
			TimeBits: 41, MachineBits: 6, GeneBits: 6, SequenceBits: 12,
		},
		"TimeBits is 0":       {GeneBits: 6},
		"GeneBits is -1":      {TimeBits: 41, MachineBits: 6, GeneBits: -1, SequenceBits: 12},
		"MachineBits is 0":    {TimeBits: 41, GeneBits: 4, SequenceBits: 12},
		"TagBits is 92233720": {TimeBits: 41, MachineBits: 6, SequenceBits: 12, TagBits: math.MaxInt},
		"the year 12000":      {Epoch: time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		require.ErrorContains(t, layout.Validate(), want)
		_, err := layout.Decode(sample)
		require.ErrorIs(t, err, orderno.ErrInvalidLayout)
		require.NotPanics(t, func() { _, _, _ = layout.Gene(sample), layout.Capacity(), layout.LastTime() })
	}
	for _, bits := range []int{-1, 0, 11} {
		_, err := orderno.LayoutFor(bits)
		require.ErrorIs(t, err, orderno.ErrInvalidLayout)
	}
}

func TestValuesOutsideTheLayoutAreRefused(t *testing.T) {
	narrow := orderno.Layout{TimeBits: 41, MachineBits: 2, GeneBits: 4, SequenceBits: 6}
	for _, id := range []orderno.ID{-1, 0, 1 << 53} {
		_, err := narrow.Decode(id)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber)
	}
	now := time.Now()
	for _, parts := range []orderno.Parts{
		{}, {Time: narrow.LastTime().Add(time.Millisecond)}, {Time: now, Gene: 16}, {Time: now, Machine: -1}, {Time: now, Tag: 1},
	} {
		_, err := narrow.Encode(parts)
		require.ErrorIs(t, err, orderno.ErrOutOfRange)
	}
}

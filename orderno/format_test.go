package orderno_test

import (
	"cmp"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shardgene/shardgene/internal/layouttest"
	"github.com/shardgene/shardgene/orderno"
)

func readable() orderno.Format {
	return orderno.Format{Prefix: "SO", Dated: true, Zone: "+08:00", CheckDigit: true}
}

// These texts were computed apart from the package. Printed numbers depend on
// them: a failure here is never fixed by changing a vector.
func TestPinnedFormats(t *testing.T) {
	const id = 2006924430236033033 // of 2026-01-02 03:04 UTC
	for _, v := range []struct {
		format orderno.Format
		layout orderno.Layout
		id     orderno.ID
		text   string
	}{
		{readable(), orderno.Layout{}, id, "SO2026010220069244302360330334"},
		{orderno.Format{Prefix: "SO", Dated: true, Zone: "-05:00", CheckDigit: true}, orderno.Layout{}, id, "SO2026010120069244302360330339"},
		{orderno.Format{Prefix: "SO", Dated: true}, orderno.Layout{}, id, "SO202601022006924430236033033"},
		{orderno.Format{Prefix: "REFUND", CheckDigit: true}, orderno.Layout{}, id, "REFUND20069244302360330336"},
		{orderno.Format{Dated: true, Zone: "+05:45"}, orderno.Layout{}, id, "202601022006924430236033033"},
		{orderno.Format{}, orderno.Layout{}, 7, "0000000000000000007"},
		{readable(), orderno.BrowserLayout(), 798274997065, "SO2026010200000007982749970651"},
	} {
		text, err := v.format.Text(v.layout, v.id)
		require.NoError(t, err)
		require.Equal(t, v.text, text)
		parsed, err := v.format.Parse(v.layout, v.text)
		require.NoError(t, err)
		require.Equal(t, v.id, parsed)
	}
	require.Equal(t, "v1 prefix=SO dated=true zone_minutes=480 check_digit=true", readable().String())
	require.Equal(t, orderno.Format{Dated: true}.String(), orderno.Format{Dated: true, Zone: "+00:00"}.String())
	require.LessOrEqual(t, readable().Len(), 32, "payment providers allow no more")
}

func TestEveryFormatRoundTripsAndSorts(t *testing.T) {
	layouttest.Check(t, func(t *rapid.T) {
		layout, format := layouttest.Draw(t), layouttest.DrawFormat(t)
		write := func(id orderno.ID) string {
			text, err := format.Text(layout, id)
			require.NoError(t, err)
			require.Len(t, text, format.Len())
			parsed, err := format.Parse(layout, text)
			require.NoError(t, err)
			require.Equal(t, id, parsed)
			return text
		}
		a := layouttest.DrawNumber(t, layout)
		for _, b := range []orderno.ID{layouttest.DrawNumber(t, layout), max(a-1, 1)} {
			require.Equal(t, cmp.Compare(a, b), strings.Compare(write(a), write(b)))
		}
	})
}

func TestTheCheckDigitCatchesEveryWrongDigitAndEverySwap(t *testing.T) {
	layouttest.Check(t, func(t *rapid.T) {
		layout, format := layouttest.Draw(t), layouttest.DrawFormat(t)
		format.CheckDigit = true
		text, err := format.Text(layout, layouttest.DrawNumber(t, layout))
		require.NoError(t, err)
		for i := len(format.Prefix); i < len(text); i++ {
			var typed []string
			for _, digit := range "0123456789" {
				typed = append(typed, text[:i]+string(digit)+text[i+1:])
			}
			if i+1 < len(text) {
				typed = append(typed, text[:i]+text[i+1:i+2]+text[i:i+1]+text[i+2:])
			}
			for _, wrong := range typed {
				if _, err := format.Parse(layout, wrong); wrong != text {
					require.ErrorIs(t, err, orderno.ErrTypo, wrong)
					require.ErrorContains(t, err, "check digit")
				}
			}
		}
	})
}

func TestAFormatParsesStrictly(t *testing.T) {
	const good = "SO2026010220069244302360330334"
	for text, cause := range map[string]string{
		"": "does not begin with SO", strings.ToLower(good): "does not begin with SO",
		" " + good: "does not begin with SO", good + " ": "other than 0-9",
		good[:29] + "４": "other than 0-9", good[:29]: "29 characters, not 30", good + strings.Repeat("0", 1<<20): "characters, not 30",
	} {
		_, err := readable().Parse(orderno.Layout{}, text)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber)
		require.NotErrorIs(t, err, orderno.ErrTypo)
		require.ErrorContains(t, err, cause)
		require.Less(t, len(err.Error()), 200)
	}
	for text, cause := range map[string]string{
		"202601032006924430236033033": "the date", "202601029999999999999999999": "holds no number",
		"201011040000000000000000000": "holds no number",
	} {
		_, err := orderno.Format{Dated: true}.Parse(orderno.Layout{}, text)
		require.ErrorIs(t, err, orderno.ErrTypo)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber)
		require.ErrorContains(t, err, cause)
	}
	for _, id := range []orderno.ID{0, -1, 1 << 53} {
		_, err := readable().Text(orderno.BrowserLayout(), id)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber)
	}
}

func TestFormatsThatCannotBeUsed(t *testing.T) {
	for _, format := range []orderno.Format{
		{Prefix: "so"}, {Prefix: "S1"}, {Prefix: "订"}, {Prefix: "ABCDEFGHI"}, {Zone: "+08:00"},
		{Dated: true, Zone: "Asia/Shanghai"}, {Dated: true, Zone: "+8"}, {Dated: true, Zone: "+99:00"},
	} {
		_, err := format.Text(orderno.Layout{}, 1)
		require.ErrorIs(t, err, orderno.ErrInvalidFormat, format)
		_, err = format.Parse(orderno.Layout{}, "1")
		require.ErrorIs(t, err, orderno.ErrInvalidFormat, format)
	}
	require.ErrorIs(t, readable().Validate(orderno.Layout{TimeBits: 61, MachineBits: 1, SequenceBits: 1}), orderno.ErrInvalidFormat)
	require.ErrorIs(t, readable().Validate(orderno.Layout{TimeBits: 99}), orderno.ErrInvalidLayout)
}

func TestBetweenHoldsExactlyTheNumbersOfItsSpan(t *testing.T) {
	layouttest.Check(t, func(t *rapid.T) {
		layout := layouttest.Draw(t)
		id := layouttest.DrawNumber(t, layout)
		parts, err := layout.Decode(id)
		require.NoError(t, err)
		near := func(name string) time.Time {
			unit := rapid.SampledFrom([]time.Duration{1, time.Millisecond / 2, time.Hour, math.MaxInt64 / 4}).Draw(t, "unit")
			return parts.Time.Add(unit * time.Duration(rapid.IntRange(-3, 3).Draw(t, name))).In(time.FixedZone("", 8*3600))
		}
		from, to := near("from"), near("to")
		first, last, err := layout.Between(from, to)
		require.NoError(t, err)
		require.Equal(t, !parts.Time.Before(from) && parts.Time.Before(to), first <= id && id <= last)
		for _, bound := range []orderno.ID{first, last} {
			_, err := layout.Decode(bound)
			require.NoError(t, err)
		}
	})
	first, last, err := orderno.Layout{}.Between(time.Time{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	require.NoError(t, err)
	require.Equal(t, []orderno.ID{1, math.MaxInt64}, []orderno.ID{first, last})
	_, _, err = orderno.Layout{TimeBits: 99}.Between(time.Time{}, time.Time{})
	require.ErrorIs(t, err, orderno.ErrInvalidLayout)
}

func TestNoBrowserRoundsANumberOfItsLayout(t *testing.T) {
	layout := orderno.BrowserLayout()
	_, last, err := layout.Between(time.Time{}, layout.LastTime().Add(time.Hour))
	require.NoError(t, err)
	require.EqualValues(t, 1<<53-1, last)
	require.Equal(t, orderno.Capacity{Datacenters: 1, Machines: 15, Genes: 16, Tags: 1, PerGene: 32, PerMachine: 512}, layout.Capacity())
	require.Equal(t, "2060-11-03", layout.LastTime().Format(time.DateOnly))
}

package orderno_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/bwmarrin/snowflake"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
)

const sample = orderno.ID(2136328783781695488)

func TestParseAcceptsOneSpelling(t *testing.T) {
	for text, want := range map[string]orderno.ID{"0": 0, "7": 7, "2136328783781695488": sample, "9223372036854775807": math.MaxInt64} {
		got, err := orderno.Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, text, got.String())
	}
	for _, text := range []string{"", " 1", "1 ", "1\n", "+1", "-1", "01",
		"1.0", "2.13633E+18", "0x1f", "1_000", "１２", "9223372036854775808"} {
		_, err := orderno.Parse(text)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber, "%q", text)
	}
	_, err := orderno.Parse("\x1b[2J")
	require.NotContains(t, err.Error(), "\x1b")
}

func TestJSON(t *testing.T) {
	out, err := json.Marshal(map[orderno.ID][]orderno.ID{sample: {sample, 0}})
	require.NoError(t, err)
	require.JSONEq(t, `{"2136328783781695488":["2136328783781695488","0"]}`, string(out))
	_, err = json.Marshal(orderno.ID(-1))
	require.ErrorIs(t, err, orderno.ErrInvalidNumber)

	for _, in := range []string{`"2136328783781695488"`, `2136328783781695488`, `"\u0032136328783781695488"`} {
		var id orderno.ID
		require.NoError(t, json.Unmarshal([]byte(in), &id))
		require.Equal(t, sample, id)
	}
	id := sample
	require.NoError(t, json.Unmarshal([]byte(`null`), &id))
	for _, in := range []string{`""`, `-1`, `1.5`, `2.136328783781695488e18`, `true`, `[1]`, `"null"`, `"1 "`} {
		require.ErrorIs(t, json.Unmarshal([]byte(in), &id), orderno.ErrInvalidNumber, in)
	}
	require.Equal(t, sample, id)
}

func TestSQL(t *testing.T) {
	value, err := sample.Value()
	require.NoError(t, err)
	require.Equal(t, int64(sample), value)

	for _, src := range []any{int64(sample), uint64(sample), int(sample), sample, sample.String(), []byte(sample.String())} {
		var id orderno.ID
		require.NoError(t, id.Scan(src))
		require.Equal(t, sample, id)
	}
	id := sample
	for _, src := range []any{float64(sample), int64(-1), uint64(math.MaxUint64), "x", true, struct{}{}} {
		require.ErrorIs(t, id.Scan(src), orderno.ErrInvalidNumber, "%v", src)
	}
	require.Equal(t, sample, id)
	require.NoError(t, id.Scan(nil))
	require.Zero(t, id)
}

func TestSnowflakeEncodingsRoundTrip(t *testing.T) {
	parsed, err := snowflake.ParseBase58([]byte(sample.Snowflake().Base58()))
	require.NoError(t, err)
	require.Equal(t, sample, orderno.FromSnowflake(parsed))
}

package catalog

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRecordOfOldIDsKeepsItsFormat(t *testing.T) {
	const stored = `{"up_to":{"items.id":0,"orders.id":116},"noted":["items"],"format":1}`
	old, err := parseOld(stored)
	require.NoError(t, err)
	text, err := json.Marshal(old.With(Old{UpTo: map[string]int64{"orders.id": 7}, Noted: []string{"items"}}))
	require.NoError(t, err)
	require.JSONEq(t, stored, string(text), "a boundary never falls")
	_, err = parseOld(`{"format":2}`)
	require.ErrorContains(t, err, "format 1")
}

package backup

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The checksum covers the manifest as this release would write it, so a new field must be left out when it is empty.
func TestAManifestOfFormat1StaysReadable(t *testing.T) {
	m, err := readManifest("testdata/format1")
	require.NoError(t, err)
	require.Equal(t, []string{"home", "store 0"}, m.Databases[0].Names)
	require.EqualValues(t, 4711, m.ReplayFrom[0].Offset)
}

package history

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

const period = 2000

// A database beats, rests, passes milestones and has its clock set. It is then restored, and may beat again unwitnessed.
func TestALossIsFoundWhateverTheClockAndTheLaterBeatsDo(t *testing.T) {
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 2))
		now := int64(1_700_000_000_000)
		records, milestones := []Record{Record{}.Next(now, false)}, []bool{false}
		for range 6 {
			now += []int64{period, period, period, period, 60_000, -86_400_000}[random.IntN(6)]
			milestones = append(milestones, random.IntN(8) == 0)
			records = append(records, records[len(records)-1].Next(now, milestones[len(records)]))
		}
		last := records[len(records)-1]
		for _, earlier := range records {
			_, lost := last.Lacks(earlier.Beat)
			require.False(t, lost, "seed %d: a witness that was down has an old sighting", seed)
		}
		for i, restored := range records[:len(records)-1] {
			tolerated := i == len(records)-2 && last.Beat.Time-restored.Beat.Time == period && !milestones[i+1]
			for later := range 3 {
				loss, lost := restored.Lacks(last.Beat)
				require.Equal(t, !tolerated, lost, "seed %d, restored to %d, after %d beats", seed, i, later)
				accepted := restored
				accepted.Accepted = loss
				_, lost = accepted.Next(now, false).Lacks(last.Beat)
				require.False(t, lost)
				restored = restored.Next(now+10_000+int64(later)*period, false)
			}
		}
	}
}

func TestCountersSkipNoMoreThanTheHighestOfThem(t *testing.T) {
	restored := Record{}.Next(1, false)
	restored.Beat.Counters = Counters{Sum: 300, Highest: 200}
	seen := restored.Next(60_000, false).Beat
	for want, counters := range map[int64]Counters{0: {300, 200}, 50: {350, 230}, 900: {5000, 900}} {
		seen.Counters = counters
		loss, _ := restored.Lacks(seen)
		require.Equal(t, want, loss.Skip)
	}
}

func TestFormat1StaysReadableAndALaterOneIsRefused(t *testing.T) {
	const stored = `{"format":1,"id":"A","names":["home"],"place":"p",` +
		`"beat":{"run":7,"at":9000,"time":8000,"counters":{"sum":3,"highest":2}},` +
		`"ends":[{"run":6,"at":10,"time":10}],"accepted":{"at":5,"from":1,"to":5,"until":6,"skip":2},` +
		`"seen":{"B":{"run":1,"at":4,"time":4,"labels":["db0/shop_0"]}},"keepers":{"k":8000},"migrated":3}`
	var page Page
	require.NoError(t, page.Decode([]byte(stored)))
	require.JSONEq(t, stored, string(page.Encode()))
	require.ErrorIs(t, new(Page).Decode([]byte(`{"format":2}`)), ErrFormat)
}

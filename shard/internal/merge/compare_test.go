package merge

import (
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecimalsOfAnyLengthCompareAsTheirValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	digits := func() string {
		return strings.Repeat([]string{"0", "1", "9"}[random.IntN(3)], []int{0, 1, 17, 18, 30}[random.IntN(5)]) +
			[]string{"0", "9"}[random.IntN(2)]
	}
	decimal := func() (sortable, *big.Rat) {
		text := []string{"", "-"}[random.IntN(2)] + digits() + []string{"", "." + digits()}[random.IntN(2)]
		read, err := readNumber([]byte(text))
		require.NoError(t, err)
		value, _ := new(big.Rat).SetString(text)
		return read, value
	}
	for range 20_000 {
		a, exactA := decimal()
		b, exactB := decimal()
		require.Equal(t, exactA.Cmp(exactB), compare(&a, &b, false), "%s and %s", exactA, exactB)
	}
}

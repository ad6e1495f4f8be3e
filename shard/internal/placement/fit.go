package placement

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// If the database changes a key as it stores it, the key's gene changes, and the row would be on the wrong shard.

// Converted says how the database would silently change a key, even in strict mode. It
// returns "" if the key is stored as it is.
func Converted(stored *dialect.Column, key Scalar) (cause string) {
	switch {
	case key.Kind == sqlplan.Integer && key.N == 0 && stored.AutoIncrement:
		return "is 0, for which the database would make one up"
	case key.Kind == sqlplan.String && stored.Padded && int64(len(key.Text)) < stored.Length:
		return fmt.Sprintf("would be padded to %d bytes", stored.Length)
	case key.Kind == sqlplan.String && stored.ReadsNumbers:
		n, _ := strconv.ParseInt(key.Text, 10, 64)
		if _, err := strconv.ParseFloat(strings.TrimSpace(key.Text), 64); err == nil && strconv.FormatInt(n, 10) != key.Text {
			return "would be stored as a number"
		}
	}
	return ""
}

// CutToFit says how the database would change a key without strict mode. It returns "" if the key fits.
func CutToFit(stored *dialect.Column, server *dialect.Server, key Scalar) (cause string) {
	if key.Kind == sqlplan.Integer {
		if key.N > stored.Largest {
			return fmt.Sprintf("would be cut to %d", stored.Largest)
		}
		return ""
	}
	length := len(key.Text)
	if stored.Collation != "" && server.LongestRune > 1 {
		length = utf8.RuneCountInString(key.Text)
		if !utf8.ValidString(key.Text) || strings.ContainsFunc(key.Text, func(r rune) bool { return utf8.RuneLen(r) > server.LongestRune }) {
			return "has a character that the connection's character set lacks"
		}
	}
	if stored.Length > 0 && int64(length) > stored.Length {
		return fmt.Sprintf("would be cut to the column's length of %d", stored.Length)
	}
	return ""
}

// MayConvert reports whether Converted could apply to a key that is copied from one column to the other.
func MayConvert(from, to *dialect.Column) bool {
	return to.AutoIncrement || (to.Padded && (!from.Padded || from.Length != to.Length)) || (to.ReadsNumbers && !from.ReadsNumbers)
}

// MayCut reports whether CutToFit could apply to a key that is copied from one column to the other.
func MayCut(from, to *dialect.Column) bool {
	return to.Largest < from.Largest || (to.Length > 0 && (to.Length < from.Length || to.Collation != from.Collation))
}

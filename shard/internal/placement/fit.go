package placement

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A key that the database stores as another value has another gene, and its row would lie on the wrong shard.

// Converted says how the database would change a key without complaint, however strict it is.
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

// CutToFit says how a database that is not strict would change a key.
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

// MayConvert is Converted for any key of another column.
func MayConvert(from, to *dialect.Column) bool {
	return to.AutoIncrement || (to.Padded && (!from.Padded || from.Length != to.Length)) || (to.ReadsNumbers && !from.ReadsNumbers)
}

// MayCut is CutToFit for any key of another column.
func MayCut(from, to *dialect.Column) bool {
	return to.Largest < from.Largest || (to.Length > 0 && (to.Length < from.Length || to.Collation != from.Collation))
}

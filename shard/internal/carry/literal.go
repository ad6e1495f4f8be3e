package carry

import (
	"fmt"
	"strings"
)

// SystemLiteral is Literal for a name or a setting, which MySQL keeps in utf8mb3. It can be compared with text of any collation.
func SystemLiteral(text string) string {
	return fmt.Sprintf("_utf8mb3 x'%x'", strings.Map(func(r rune) rune {
		if r > 0xFFFF {
			return '?'
		}
		return r
	}, text))
}

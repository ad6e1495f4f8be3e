package dialect

// Fold lowers ASCII letters, the part of case-folding that both dialects agree on.
func Fold(name string) string { return shiftCase(name, 'A', 'a') }

// Upper is Fold to upper case.
func Upper(word string) string { return shiftCase(word, 'a', 'A') }

func shiftCase(s string, from, to byte) string {
	var out []byte
	for i := range len(s) {
		if s[i]-from < 26 {
			if out == nil {
				out = []byte(s)
			}
			out[i] = s[i] - from + to
		}
	}
	if out == nil {
		return s
	}
	return string(out)
}

package dialect

// Fold converts ASCII letters to lower case. That is the part of case folding on which both dialects agree.
func Fold(name string) string { return shiftCase(name, 'A', 'a') }

// Upper converts ASCII letters to upper case.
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

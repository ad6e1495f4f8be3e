package input

import (
	"math"
	"regexp"
	"slices"
	"strings"
)

// These match the first cell of a row of totals, or of the headings above one. A likelyLabel could also be a name.
var (
	sureLabel = regexp.MustCompile(`(?i)^[#*\s-]*(` +
		`(grand |sub-?)?totals?( (orders|amount|count|rows|records|transactions))?|gesamt(summe)?|` +
		`(交易|退款)?([合总小共總] *[计計]|汇 *总)|总(交易单数|笔数|数|金额)` +
		`)(\s*[:(].*|\s+\d[\d.,]*( ?\pL+)?)?$|^共\s*\d+\s*[笔条行单人]`)
	likelyLabel = regexp.MustCompile(`(?i)^[#*\s-]*(sum|count|summe)(\s*[:(].*|\s+\d.*)?$|^共\s*\d+`)
)

// largestCount separates a row count from an order number that has lost some digits.
const largestCount = 100_000_000

// footers recognizes the summary rows below a table. They have counts or sums where the other rows have ids.
type footers struct {
	// least is Options.Least. largest and sum are those of the values so far.
	least, largest int64
	sum            float64
	values         int
	// headed is true if the last row had only the headings of a summary.
	headed bool
}

// is reports whether a non-empty row is a footer. cell is its cell in the wanted column, and width is the table's.
func (f *footers) is(cells []string, cell string, width int, opts Options) bool {
	n, err := integer(cell)
	isNumber, orders := err == nil && !opts.Text, f.least > 0
	// A sum of order numbers is at least about twice as large as one, so a value near the earlier ones is a number.
	if isNumber && orders && n >= f.least && (f.largest == 0 || n-f.largest < f.largest/2) {
		f.headed = false
		return false
	}
	if len(cells) == 1 && isNumber && !orders && !f.headed {
		return false // the usual list of user ids needs no closer look
	}
	first := plain(cells[filled(cells)[0]])
	labelled := (sureLabel.MatchString(first) || (orders && likelyLabel.MatchString(first))) && (len(cells) > 1 || width > 1 || !opts.Text)
	trailer := width > 1 && len(cells) == 1 &&
		(strings.HasPrefix(first, "#") || strings.HasPrefix(first, "--")) && !longDigits.MatchString(first)
	isCount := isNumber && n < min(f.least, largestCount) && (f.largest > 0 || unwrap(cells[0]) == "") && !opts.MayBeOld
	// A spreadsheet keeps only 15 digits of the sum.
	isSum := isNumber && orders && n >= f.least && f.values > 1 && math.Abs(float64(n)/f.sum-1) < 1e-13
	// In any language, a summary's headings are fewer than the table's, and have no digit.
	narrower := orders && len(cells) < width
	headings := (labelled || narrower) && len(filled(cells)) > 1 &&
		!slices.ContainsFunc(cells, func(cell string) bool { return strings.ContainsAny(cell, "0123456789") })
	// The row below such headings has only figures.
	figures := f.headed && !longDigits.MatchString(cell) &&
		!slices.ContainsFunc(cells, func(cell string) bool { return word.MatchString(plain(cell)) })
	footer := labelled || trailer || isCount || isSum || headings || figures
	f.headed = headings && f.values > 0
	return footer
}

// saw records a value that was read.
func (f *footers) saw(n int64) {
	f.values++
	if n >= f.least {
		f.largest, f.sum = max(f.largest, n), f.sum+float64(n)
	}
}

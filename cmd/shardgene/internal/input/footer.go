package input

import (
	"math"
	"regexp"
	"slices"
	"strings"
)

// These match the first cell of a row of totals, or of the headings above one. A likely one could also be a name.
var (
	sureLabel = regexp.MustCompile(`(?i)^[#*\s-]*(` +
		`(grand |sub-?)?totals?( (orders|amount|count|rows|records|transactions))?|gesamt(summe)?|` +
		`(交易|退款)?([合总小共總] *[计計]|汇 *总)|总(交易单数|笔数|数|金额)` +
		`)(\s*[:(].*|\s+\d[\d.,]*( ?\pL+)?)?$|^共\s*\d+\s*[笔条行单人]`)
	likelyLabel = regexp.MustCompile(`(?i)^[#*\s-]*(sum|count|summe)(\s*[:(].*|\s+\d.*)?$|^共\s*\d+`)
)

// largestCount parts a count of rows from an order number that has lost some digits.
const largestCount = 100_000_000

// footers tells the rows that sum a table up from the table's own. They have counts where the others have ids.
type footers struct {
	// least is Options.Least. largest and sum are those of the values so far.
	least, largest int64
	sum            float64
	values         int
	// headed tells that the last row had only the headings of a summary.
	headed bool
}

// is judges a row that is not empty, whose wanted cell is given. width is the table's.
func (f *footers) is(cells []string, cell string, width int, opts Options) bool {
	n, err := integer(cell)
	isNumber, orders := err == nil && !opts.Text, f.least > 0
	// Even a sum of order numbers stands out, by being at least twice as large as they.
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
	// A spreadsheet keeps 15 digits of it.
	isSum := isNumber && orders && n >= f.least && f.values > 1 && math.Abs(float64(n)/f.sum-1) < 1e-13
	// In any language, a summary's headings are fewer than the table's, and have no digit.
	narrower := orders && len(cells) < width
	headings := (labelled || narrower) && len(filled(cells)) > 1 &&
		!slices.ContainsFunc(cells, func(cell string) bool { return strings.ContainsAny(cell, "0123456789") })
	// Below those come only figures.
	figures := f.headed && !longDigits.MatchString(cell) &&
		!slices.ContainsFunc(cells, func(cell string) bool { return word.MatchString(plain(cell)) })
	footer := labelled || trailer || isCount || isSum || headings || figures
	f.headed = headings && f.values > 0
	return footer
}

// saw takes in a value that was read.
func (f *footers) saw(n int64) {
	f.values++
	if n >= f.least {
		f.largest, f.sum = max(f.largest, n), f.sum+float64(n)
	}
}

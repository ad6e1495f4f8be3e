package input

import (
	"regexp"
	"slices"
	"strings"
)

// totalsLabel matches the first cell of a row of totals, or of the headings above one.
var totalsLabel = regexp.MustCompile(`(?i)^[#*\s-]*(` +
	`(grand |sub-?)?totals?|sum|count|summe|gesamt(summe)?|` +
	`(交易|退款)?(合计|总计|小计|共计|汇总)|合計|總計|小計|总(交易单数|笔数|数|金额)` +
	`)(\s*[:(].*|\s+\d.*)?$|^共\s*\d+`)

// footers tells the rows that sum a table up from the table's own. They have counts where the others have ids.
type footers struct {
	// least is Options.Least, and largest is the largest value so far.
	least, largest int64
	// headed tells that the last row had only the headings of a summary.
	headed bool
}

// is judges a row that is not empty, whose wanted cell is given. width is the table's.
func (f *footers) is(cells []string, cell string, width int, opts Options) bool {
	n, err := integer(cell)
	isNumber := err == nil && !opts.Text
	// Even a sum of order numbers stands out, by being at least twice as large as they.
	if isNumber && f.least > 0 && n >= f.least && (f.largest == 0 || n-f.largest < f.largest/2) {
		f.headed = false
		return false
	}
	if len(cells) == 1 && isNumber && f.least == 0 && !f.headed {
		return false // the usual list of user ids needs no closer look
	}
	first := plain(cells[filled(cells)[0]])
	labelled := totalsLabel.MatchString(first) && (len(cells) > 1 || width > 1 || !opts.Text)
	trailer := width > 1 && len(cells) == 1 && (strings.HasPrefix(first, "#") || strings.HasPrefix(first, "--")) && !longDigits.MatchString(first)
	tooSmall := isNumber && n < f.least && f.largest > 0 && !opts.OrText
	// In any language, a summary's headings are fewer than the table's, and have no digit.
	narrower := f.least > 0 && !opts.OrText && len(cells) < width
	headings := (labelled || narrower) && len(filled(cells)) > 1 && !slices.ContainsFunc(cells, func(cell string) bool { return strings.ContainsAny(cell, "0123456789") })
	footer := labelled || trailer || tooSmall || headings || f.headed
	f.headed = headings
	return footer
}

// saw takes in a value that was read.
func (f *footers) saw(n int64) {
	if n >= f.least {
		f.largest = max(f.largest, n)
	}
}

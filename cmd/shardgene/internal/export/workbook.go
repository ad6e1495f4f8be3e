package export

import (
	"archive/zip"
	"bufio"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/shardgene/shardgene/shard/console"
)

// A workbook is a zip file of XML. It is written here, since excelize builds the whole file in memory.

// These are Excel's limits.
const (
	rowsPerSheet   = 1 << 20
	longestCell    = 32_767
	digitsOfNumber = 15
)

type workbook struct {
	zip *zip.Writer
	// sheet is nil between sheets.
	sheet        *bufio.Writer
	sheets, rows int
	header       []console.Value
}

// Workbook returns a writer of an .xlsx file, with a sheet for each result. A result goes on in another when its sheet is full.
func Workbook(out io.Writer) Writer { return &workbook{zip: zip.NewWriter(out)} }

const (
	spreadsheetML = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
	relations     = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	packaging     = "http://schemas.openxmlformats.org/package/2006/"
	contentType   = "application/vnd.openxmlformats-officedocument.spreadsheetml."
)

func (w *workbook) Begin(columns []string) error {
	w.header = make([]console.Value, len(columns))
	for i, name := range columns {
		w.header[i] = console.Value{Kind: console.Text, Text: name}
	}
	return w.beginSheet()
}

func (w *workbook) beginSheet() error {
	w.sheets++
	part, err := w.zip.Create(fmt.Sprintf("xl/worksheets/sheet%d.xml", w.sheets))
	if err != nil {
		return err
	}
	w.sheet, w.rows = bufio.NewWriter(part), 0
	// Wide columns show a whole order number, and a time in the place of "###".
	fmt.Fprintf(w.sheet, `%s<worksheet xmlns="%s"><cols><col min="1" max="%d" width="22" customWidth="1"/></cols><sheetData>`,
		xml.Header, spreadsheetML, max(len(w.header), 1))
	return w.Row(w.header)
}

func (w *workbook) Row(values []console.Value) error {
	if w.rows == rowsPerSheet {
		if err := w.End(); err != nil {
			return err
		}
		if err := w.beginSheet(); err != nil {
			return err
		}
	}
	w.rows++
	fmt.Fprintf(w.sheet, `<row r="%d">`, w.rows)
	for i, v := range values {
		if len(v.Text) > longestCell && len(utf16.Encode([]rune(v.Text))) > longestCell {
			return fmt.Errorf("row %d: %q has more than the %d characters of a cell; shorten it with LEFT, or use --format csv",
				w.rows-1, w.header[i].Text, longestCell)
		}
		w.cell(v)
	}
	_, err := w.sheet.WriteString("</row>")
	return err
}

// unwritable finds what XML cannot hold, and text that looks like the escape for that.
var unwritable = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]|_x[0-9a-fA-F]{4}`)

// cell leaves its errors to the end of the row. Text is never a formula, since a formula has an element of its own.
func (w *workbook) cell(v console.Value) {
	mantissa, _, _ := strings.Cut(v.Text, "e")
	if strings.Contains(mantissa, ".") {
		mantissa = strings.TrimRight(mantissa, "0")
	}
	digits := len(strings.TrimLeft(strings.Replace(mantissa, ".", "", 1), "-0"))
	switch days, style := serialOf(v); {
	case v.Kind == console.Null:
		_, _ = w.sheet.WriteString("<c/>")
	case v.Kind == console.Number && digits <= digitsOfNumber && !strings.ContainsAny(v.Text, "IN"): // not Inf or NaN
		_, _ = w.sheet.WriteString("<c><v>" + v.Text + "</v></c>")
	case style > 0:
		fmt.Fprintf(w.sheet, `<c s="%d"><v>%.11f</v></c>`, style, days)
	default:
		_, _ = w.sheet.WriteString(`<c t="inlineStr"><is><t xml:space="preserve">`)
		_ = xml.EscapeText(w.sheet, []byte(unwritable.ReplaceAllStringFunc(v.Text, func(found string) string {
			first := []rune(found)[0]
			return fmt.Sprintf("_x%04X_%s", first, found[len(string(first)):])
		})))
		_, _ = w.sheet.WriteString("</t></is></c>")
	}
}

// serialOf returns a time as Excel's count of days, with its style. The style is 0 if that would change it.
func serialOf(v console.Value) (days float64, style int) {
	if v.Kind != console.Time {
		return 0, 0
	}
	layout, style := time.DateTime, 2
	if len(v.Text) == len(time.DateOnly) {
		layout, style = time.DateOnly, 1
	}
	t, err := time.Parse(layout, v.Text)
	if err != nil || t.Year() <= 1900 || t.Nanosecond()%int(time.Millisecond) != 0 {
		return 0, 0
	}
	const daysTo1970 = 25_569
	return daysTo1970 + float64(t.UnixMilli())/float64(24*time.Hour/time.Millisecond), style
}

func (w *workbook) End() error {
	sheet := w.sheet
	if w.sheet = nil; sheet == nil {
		return nil
	}
	_, _ = sheet.WriteString("</sheetData></worksheet>")
	return sheet.Flush()
}

func (w *workbook) Close() error {
	if w.sheets == 0 { // a workbook needs one
		if err := errors.Join(w.Begin(nil), w.End()); err != nil {
			return err
		}
	}
	var types, sheets, links strings.Builder
	for n := 1; n <= w.sheets; n++ {
		fmt.Fprintf(&types, `<Override PartName="/xl/worksheets/sheet%d.xml" ContentType="%sworksheet+xml"/>`, n, contentType)
		fmt.Fprintf(&sheets, `<sheet name="Sheet%d" sheetId="%[1]d" r:id="rId%[1]d"/>`, n)
		fmt.Fprintf(&links, `<Relationship Id="rId%d" Type="%s/worksheet" Target="worksheets/sheet%[1]d.xml"/>`, n, relations)
	}
	const linksBegin = `<Relationships xmlns="` + packaging + `relationships">`
	for _, part := range [][2]string{
		{"[Content_Types].xml", `<Types xmlns="` + packaging + `content-types">` +
			`<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>` +
			`<Override PartName="/xl/workbook.xml" ContentType="` + contentType + `sheet.main+xml"/>` +
			`<Override PartName="/xl/styles.xml" ContentType="` + contentType + `styles+xml"/>` + types.String() + `</Types>`},
		{"_rels/.rels", linksBegin + `<Relationship Id="rId1" Type="` + relations +
			`/officeDocument" Target="xl/workbook.xml"/></Relationships>`},
		{"xl/workbook.xml", `<workbook xmlns="` + spreadsheetML + `" xmlns:r="` + relations + `"><sheets>` + sheets.String() +
			`</sheets></workbook>`},
		{"xl/_rels/workbook.xml.rels", linksBegin + links.String() +
			`<Relationship Id="rId0" Type="` + relations + `/styles" Target="styles.xml"/></Relationships>`},
		{"xl/styles.xml", `<styleSheet xmlns="` + spreadsheetML + `"><numFmts count="2"><numFmt numFmtId="164" formatCode="yyyy\-mm\-dd"/>` +
			`<numFmt numFmtId="165" formatCode="yyyy\-mm\-dd\ hh:mm:ss"/></numFmts>` +
			`<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>` +
			`<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>` +
			`<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs><cellXfs count="3"><xf/>` +
			`<xf numFmtId="164" applyNumberFormat="1"/><xf numFmtId="165" applyNumberFormat="1"/></cellXfs></styleSheet>`},
	} {
		file, err := w.zip.Create(part[0])
		if err == nil {
			_, err = io.WriteString(file, xml.Header+part[1])
		}
		if err != nil {
			return err
		}
	}
	return w.zip.Close()
}

package input

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// A workbook is held in memory in its compressed form, and its larger parts are unpacked into temporary files.
const (
	largestWorkbook = 100 << 20
	largestUnpacked = 2 << 30
)

// sheetOf returns one sheet as CSV, with a line for each row.
func sheetOf(r io.Reader, opts Options) (io.ReadCloser, error) {
	packed, err := io.ReadAll(io.LimitReader(r, largestWorkbook+1))
	switch {
	case err != nil:
		return nil, err
	case len(packed) > largestWorkbook:
		return nil, fmt.Errorf("the workbook is larger than %d MiB; save it as CSV, with the column formatted as text", largestWorkbook>>20)
	}
	if err := checkArchive(packed); err != nil {
		return nil, err
	}
	book, err := excelize.OpenReader(bytes.NewReader(packed),
		excelize.Options{UnzipSizeLimit: largestUnpacked, UnzipXMLSizeLimit: largestInMemory})
	if err != nil {
		return nil, fmt.Errorf("this is an archive, but no .xlsx workbook that can be read (%w); unpack it, or save it as CSV", err)
	}
	name, err := chooseSheet(book, opts)
	if err != nil {
		return nil, errors.Join(err, book.Close())
	}
	out, in := io.Pipe()
	s := &sheet{PipeReader: out, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		in.CloseWithError(errors.Join(writeSheet(in, book, name), book.Close()))
	}()
	return s, nil
}

type sheet struct {
	*io.PipeReader
	done chan struct{}
}

// Close waits until the temporary files are gone.
func (s *sheet) Close() error {
	defer func() { <-s.done }()
	return s.PipeReader.Close()
}

func chooseSheet(book *excelize.File, opts Options) (string, error) {
	names := book.GetSheetList()
	if opts.Sheet != "" {
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, opts.Sheet) })
		if i < 0 {
			return "", fmt.Errorf("no sheet is named %q; the workbook has %q", opts.Sheet, names)
		}
		return names[i], nil
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		visible, _ := book.GetSheetVisible(name)
		return !visible || isEmpty(book, name)
	})
	switch len(names) {
	case 0:
		return "", errors.New("this is an empty workbook, or an archive of another kind; unpack it, or save it as CSV")
	case 1:
		return names[0], nil
	}
	return "", fmt.Errorf("the workbook has several sheets, %q; choose one with --sheet NAME", names)
}

func isEmpty(book *excelize.File, name string) bool {
	rows, err := book.Rows(name)
	if err != nil {
		return true // such as a sheet that is only a chart
	}
	defer rows.Close()
	return !rows.Next()
}

// javaDouble matches a number as programs in Java store it in a cell: 37.0, or 1.2345678E7.
var javaDouble = regexp.MustCompile(`^[1-9](\d*\.0|\.\d+E\d+)$`)

// asShown converts a javaDouble to plain digits, if it is a whole number and cannot have been rounded.
func asShown(cell string) string {
	if !javaDouble.MatchString(cell) {
		return cell
	}
	if n, _ := strconv.ParseFloat(cell, 64); n < 1e15 && n == math.Trunc(n) {
		return strconv.FormatInt(int64(n), 10)
	}
	return cell
}

func writeSheet(w io.Writer, book *excelize.File, name string) error {
	rows, err := book.Rows(name)
	if err != nil {
		return err
	}
	defer rows.Close()
	text, oneLine := csv.NewWriter(w), strings.NewReplacer("\r", " ", "\n", " ")
	for err == nil && rows.Next() {
		// A cell's format may hide digits.
		var cells []string
		if cells, err = rows.Columns(excelize.Options{RawCellValue: true}); err != nil {
			break
		}
		for i, cell := range cells {
			cells[i] = oneLine.Replace(asShown(cell))
		}
		err = text.Write(cells)
	}
	text.Flush()
	return errors.Join(err, rows.Error(), text.Error())
}

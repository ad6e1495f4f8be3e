package input

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func peeking(r io.Reader) (_ io.Reader, start []byte) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	start, _ = buffered.Peek(256) // the next read meets the error
	return buffered, start
}

// textOf unpacks and decodes a file. For a workbook, it returns one sheet as CSV.
func textOf(r io.Reader, opts Options) (text io.ReadCloser, isSheet bool, err error) {
	var decoder transform.Transformer = transform.Nop
	if opts.Encoding != nil {
		decoder = opts.Encoding.NewDecoder()
	}
	if opts.Typed {
		return io.NopCloser(transform.NewReader(r, decoder)), false, nil
	}
	r, start := peeking(r)
	if bytes.HasPrefix(start, []byte("\x1f\x8b")) {
		if r, err = gzip.NewReader(r); err != nil {
			return nil, false, damaged(err)
		}
		r, start = peeking(unpacking{r})
	}
	// Without a byte-order mark, UTF-16 is recognized by the zero byte in each digit and line end.
	var zeros [2]int
	for i, b := range start {
		if b == 0 {
			zeros[i%2]++
		}
	}
	switch {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		text, err = sheetOf(r, opts)
		return text, true, err
	case opts.Sheet != "":
		return nil, false, errors.New("--sheet is for an .xlsx workbook, and this is none")
	case bytes.HasPrefix(start, []byte("\xd0\xcf\x11\xe0")):
		return nil, false,
			errors.New("this is an .xls workbook, or one with a password; save it as .xlsx or CSV, with the column formatted as text")
	case opts.Encoding != nil, max(zeros[0], zeros[1]) <= len(start)/32: // a stray one means nothing
	case zeros[0] > zeros[1]:
		decoder = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	default:
		decoder = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return io.NopCloser(transform.NewReader(r, unicode.BOMOverride(decoder))), false, nil
}

func damaged(err error) error {
	return fmt.Errorf("the .gz file is damaged or cut short (%w); get it again", err)
}

// unpacking adds a cause and a remedy to gzip's errors.
type unpacking struct{ io.Reader }

func (u unpacking) Read(into []byte) (int, error) {
	n, err := u.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

// Text returns a script as UTF-8.
func Text(r io.Reader, opts Options) (io.Reader, error) {
	text, isSheet, err := textOf(r, opts)
	if err == nil && isSheet {
		return nil, errors.Join(errors.New("this is a workbook; save the script as text"), text.Close())
	}
	return text, err
}

// Lines is a bufio.SplitFunc for lines with any ending.
func Lines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	at := bytes.IndexAny(data, "\r\n")
	if at >= 0 && data[at] == '\r' && at+1 < len(data) && data[at+1] != '\n' {
		return at + 1, data[:at], nil
	}
	return bufio.ScanLines(data, atEOF)
}

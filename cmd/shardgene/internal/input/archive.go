package input

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A small workbook can unpack into far more than fits in memory. The library holds
// each cell, each row and most parts whole, so those are measured first.
const (
	// Sheets and shared strings of more than largestInMemory are unpacked into temporary files.
	largestInMemory = 16 << 20
	largestHeld     = 128 << 20
	// largestElement bounds a row or a shared string as XML. Excel's own cells have at most 32,767 characters.
	largestElement = 8 << 20
	mostStrings    = 10_000_000
	deepestXML     = 200
)

var errTooLarge = errors.New("the workbook unpacks into too much")

// checkArchive refuses a workbook that would need too much memory. It also finds a damaged sheet, which the
// library would silently read only up to the damage.
func checkArchive(packed []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		return nil //nolint:nilerr // the library reports this with a better message
	}
	var held, all uint64
	for _, part := range archive.File {
		name, size := strings.ToLower(part.Name), min(part.UncompressedSize64, largestUnpacked+1)
		if spills := strings.HasPrefix(name, "xl/worksheets/sheet") || name == "xl/sharedstrings.xml"; !spills || size <= largestInMemory {
			held += size
		}
		all += size
	}
	if held > largestHeld || all > largestUnpacked {
		err = errTooLarge
	}
	var most extremes
	for i := 0; err == nil && i < len(archive.File); i++ {
		if part := archive.File[i]; strings.HasPrefix(part.Name, "xl/") && strings.HasSuffix(part.Name, ".xml") {
			err = most.measure(part)
		}
	}
	if err == nil && most.cells*most.stringBytes > largestHeld { // each cell of a row may repeat one shared string
		err = errTooLarge
	}
	switch {
	case errors.Is(err, errTooLarge):
		return fmt.Errorf("%w; save the column that you need as CSV, formatted as text", err)
	case err != nil:
		return fmt.Errorf("the workbook is damaged (%w); export it again, or save it as CSV", err)
	}
	return nil
}

// extremes holds the number of cells in the widest row, and the size of the longest shared string.
type extremes struct{ cells, stringBytes int64 }

func (most *extremes) measure(part *zip.File) error {
	text, err := part.Open()
	if err != nil {
		return err
	}
	defer text.Close()
	// The limit is reset at each token outside a row or a shared string.
	allowed := &io.LimitedReader{R: text, N: largestElement}
	decoder := xml.NewDecoder(allowed)
	var cells, start int64
	for depth, elementAt, count := 0, 0, 0; ; {
		token, err := decoder.Token()
		switch t := token.(type) {
		case xml.StartElement:
			if depth++; elementAt == 0 && (t.Name.Local == "row" || t.Name.Local == "si") {
				elementAt, count, cells, start = depth, count+1, 0, decoder.InputOffset()
			} else if elementAt > 0 && t.Name.Local == "c" {
				cells++
			}
		case xml.EndElement:
			if t.Name.Local == "si" {
				most.stringBytes = max(most.stringBytes, decoder.InputOffset()-start)
			}
			if depth == elementAt {
				elementAt, most.cells = 0, max(most.cells, cells)
			}
			if depth--; depth == 0 {
				return nil
			}
		}
		switch {
		case allowed.N == 0:
			return fmt.Errorf("%w: it has a row or a cell of more than %d MiB", errTooLarge, largestElement>>20)
		case depth > deepestXML || count > mostStrings:
			return errTooLarge
		case err != nil:
			return err
		case elementAt == 0:
			allowed.N = largestElement
		}
	}
}

package gateway

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/shardgene/shardgene/shard/internal/session"
)

// sendRows writes a result up to its last row, and returns what ends it. The library's own streams flush each row.
func (c *client) sendRows(rows *session.Rows, fields []*mysql.Field, isBinary bool) (*mysql.Result, error) {
	set := &mysql.Resultset{Fields: fields, Streaming: mysql.StreamingSelect}
	if err := c.conn.WriteValue(mysql.NewResult(set)); err != nil {
		return nil, err
	}
	const header = 4
	columns, encode := rows.Columns(), c.gets.encoder()
	packet, text := make([]byte, header), []byte{}
	for {
		row, err := rows.Next()
		if set.StreamingDone = row == nil; set.StreamingDone {
			return mysql.NewResult(set), err
		}
		if packet = packet[:header]; isBinary {
			packet = append(packet, make([]byte, 1+(len(fields)+9)/8)...) // a zero, and a bit for each NULL from the third on
		}
		for i, f := range fields {
			switch {
			case row[i] == nil && isBinary:
				packet[header+1+(i+2)/8] |= 1 << ((i + 2) % 8)
				continue
			case row[i] == nil:
				packet = append(packet, 0xfb)
				continue
			}
			if text = session.AppendText(text[:0], row[i], columns[i]); encode != nil && f.Charset != binarySet {
				text = encode(text)
			}
			if isBinary {
				packet = appendBinary(packet, f, text)
			} else {
				packet = appendCounted(packet, padded(f, text))
			}
		}
		if err := c.conn.WritePacket(packet); err != nil {
			return nil, err
		}
	}
}

func appendCounted(to, text []byte) []byte {
	return append(mysql.AppendLengthEncodedInteger(to, uint64(len(text))), text...)
}

// padded restores the leading zeros that the driver has dropped.
func padded(f *mysql.Field, text []byte) []byte {
	if missing := int(f.ColumnLength) - len(text); f.Flag&mysql.ZEROFILL_FLAG != 0 && f.Type != mysql.MYSQL_TYPE_NEWDECIMAL && missing > 0 {
		return append(bytes.Repeat([]byte("0"), missing), text...)
	}
	return text
}

// appendBinary takes a value's text, which a server has written and so is valid.
//
//nolint:gosec // each number is cut to the size of its type
func appendBinary(to []byte, f *mysql.Field, text []byte) []byte {
	little := binary.LittleEndian
	switch f.Type {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG,
		mysql.MYSQL_TYPE_LONGLONG:
		digits, negative := bytes.CutPrefix(text, []byte("-"))
		n := number(string(digits))
		if negative {
			n = -n
		}
		size := map[uint8]int{mysql.MYSQL_TYPE_TINY: 1, mysql.MYSQL_TYPE_SHORT: 2, mysql.MYSQL_TYPE_YEAR: 2, mysql.MYSQL_TYPE_LONGLONG: 8}[f.Type]
		return little.AppendUint64(to, n)[:len(to)+cmp.Or(size, 4)]
	case mysql.MYSQL_TYPE_FLOAT:
		value, _ := strconv.ParseFloat(string(text), 32)
		return little.AppendUint32(to, math.Float32bits(float32(value)))
	case mysql.MYSQL_TYPE_DOUBLE:
		value, _ := strconv.ParseFloat(string(text), 64)
		return little.AppendUint64(to, math.Float64bits(value))
	case mysql.MYSQL_TYPE_DATE:
		p, _ := partsOf(text)
		return append(little.AppendUint16(append(to, 4), uint16(p[0])), byte(p[1]), byte(p[2]))
	case mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		p, micros := partsOf(text)
		return appendTime(to, append(little.AppendUint16(nil, uint16(p[0])), byte(p[1]), byte(p[2]), byte(p[3]), byte(p[4]), byte(p[5])), micros)
	case mysql.MYSQL_TYPE_TIME:
		p, micros := partsOf(text)
		days := little.AppendUint32([]byte{byte(bytes.Count(text, []byte("-")))}, uint32(p[0]/24))
		return appendTime(to, append(days, byte(p[0]%24), byte(p[1]), byte(p[2])), micros)
	}
	return appendCounted(to, text)
}

// appendTime leaves out microseconds that are zero, as MySQL does.
func appendTime(to, whole []byte, micros uint32) []byte {
	if micros > 0 {
		whole = binary.LittleEndian.AppendUint32(whole, micros)
	}
	return appendCounted(to, whole)
}

// partsOf returns the numbers of a date or a time, and its microseconds.
func partsOf(text []byte) (parts [6]uint64, micros uint32) {
	whole, fraction, _ := strings.Cut(string(text), ".")
	for i, part := range strings.FieldsFunc(whole, func(r rune) bool { return r < '0' || r > '9' }) {
		parts[min(i, len(parts)-1)] = number(part)
	}
	return parts, uint32(number((fraction + "000000")[:6])) //nolint:gosec // it has six digits
}

// arguments converts those of a prepared statement.
func (c *client) arguments(params []any) []any {
	args := make([]any, len(params))
	for i, param := range params {
		typed, isBytes := param.(mysql.TypedBytes)
		data := typed.Bytes
		at := func(from, size int) uint64 { // a part that is zero may be left out
			var padded [8]byte
			copy(padded[:size], data[min(from, len(data)):])
			return binary.LittleEndian.Uint64(padded[:])
		}
		switch kind := typed.Type; {
		case !isBytes:
			args[i] = param
		case kind == mysql.MYSQL_TYPE_DATE:
			args[i] = fmt.Sprintf("%04d-%02d-%02d", at(0, 2), at(2, 1), at(3, 1))
		case kind == mysql.MYSQL_TYPE_DATETIME, kind == mysql.MYSQL_TYPE_TIMESTAMP:
			args[i] = strings.TrimSuffix(fmt.Sprintf("%04d-%02d-%02d %02d:%02d:%02d.%06d", at(0, 2), at(2, 1), at(3, 1), at(4, 1), at(5, 1),
				at(6, 1), at(7, 4)), ".000000")
		case kind == mysql.MYSQL_TYPE_TIME:
			sign := strings.Repeat("-", int(at(0, 1)&1))
			args[i] = strings.TrimSuffix(fmt.Sprintf("%s%02d:%02d:%02d.%06d", sign, at(1, 4)*24+at(5, 1), at(6, 1), at(7, 1), at(8, 4)), ".000000")
		case kind >= mysql.MYSQL_TYPE_TINY_BLOB && kind <= mysql.MYSQL_TYPE_BLOB, !utf8.ValidString(c.sends.decode(string(data))):
			args[i] = bytes.Clone(data)
		default:
			args[i] = c.sends.decode(string(data))
		}
	}
	return args
}

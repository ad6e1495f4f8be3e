package dialect

import (
	"bytes"
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
)

// sample is a value of a type, as its Carrier reads it.
type sample struct{ declared, collation, value string }

func samples() []sample {
	return []sample{
		{"tinyint", "", "-128"},
		{"bigint", "", "-9223372036854775808"},
		{"bigint unsigned", "", "18446744073709551615"},
		{"decimal(65, 30)", "", "12345678901234567890123456789012345.000000000000000000000000000010"},
		{"float", "", "0.10000000149011612"},
		{"double", "", "-2.7058636336719694e-197"},
		{"bit(9)", "", "257"},
		{"year", "", "2155"},
		{"date", "", "1000-01-01"},
		{"time(3)", "", "-838:59:58.500"},
		{"datetime(6)", "", "9999-12-31 23:59:59.999999"},
		{"timestamp", "", "1737374400"},
		{"timestamp(6)", "", "1737374400.000001"},
		{"char(2)", "latin1_swedish_ci", "å€"},
		{"varchar(9)", "utf8mb4_general_ci", "订单😀\"\\\x00 "},
		{"longtext", "utf8mb4_bin", "订单😀"},
		{"enum('z', 'a')", "utf8mb4_bin", "2"},
		{"set('z', 'a')", "utf8mb4_bin", "3"},
		{"binary(3)", "", "\xff\x00\x00"},
		{"varbinary(4)", "", "\xc3\x28\x00 "},
		{"longblob", "", "\xff\x00"},
		{"json", "", `["ARRAY", [3, {"1": "DECIMAL", "2": "DATE", "3": "DOUBLE"}]]|[19.90, "2025-01-20", 0.30000000000000004]`},
	}
}

func (m mysql) Prove(ctx context.Context, conn Conn) (changed string, err error) {
	all := samples()
	// The row of NULLs comes second, to detect a value left over from the previous row.
	shipment := Shipment{Rows: [][]driver.Value{nil, make([]driver.Value, len(all))}}
	var items []string
	got, dest := make([][]byte, len(all)), make([]any, len(all))
	for i, s := range all {
		name := strings.FieldsFunc(s.declared, func(r rune) bool { return r == '(' || r == ' ' })[0]
		f := Field{Name: fmt.Sprint("v", i), Type: mysqlType(name, s.declared, s.collation)}
		shipment.Fields, shipment.Rows[0] = append(shipment.Fields, f), append(shipment.Rows[0], []byte(s.value))
		items, dest[i] = append(items, strings.ReplaceAll(m.Carrier(f.Type, false), "%s", "proof."+f.Name)), &got[i]
	}
	loaded, err := m.Load(ctx, conn, "", shipment)
	if err != nil {
		return "", err
	}
	rows := 0
	err = Each(ctx, conn, "SELECT "+strings.Join(items, ", ")+" FROM "+loaded.SQL+" AS proof"+NoLimit, loaded.Args, dest, func() error {
		for i, s := range all {
			same := got[i] == nil
			if rows == 0 {
				same = bytes.Equal(got[i], []byte(s.value))
			}
			if !same && changed == "" {
				changed = s.declared
			}
		}
		rows++
		return nil
	})
	if rows != len(shipment.Rows) && err == nil {
		changed = "any type"
	}
	return changed, err
}

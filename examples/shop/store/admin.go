package store

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
)

// Search is the admin list's form. All of it is optional.
type Search struct {
	// Text is an order number, or a part of a buyer's name or city.
	Text, Status string
	// Sort is "buyer", "amount", or else the newest come first.
	Sort string
}

// AdminList lists everybody's orders with their buyers.
func (s Shop) AdminList(search Search, number, size int) (Page, error) {
	query := s.DB.Joins("User")
	if like := "%" + search.Text + "%"; search.Text != "" {
		query = query.Where("User.name LIKE ? OR User.city LIKE ? OR orders.order_no = ?", like, like, search.Text)
	}
	if search.Status != "" {
		query = query.Where("orders.status = ?", search.Status)
	}
	sort := map[string]string{"buyer": "User.name", "amount": "orders.cents DESC"}[search.Sort]
	return paginate(query.Order(cmp.Or(sort, "orders.created_at DESC")).Order("orders.created_at"), number, size)
}

type Dashboard struct {
	Days []struct {
		Day                   string
		Orders, Buyers, Cents int64
		Average               float64
	}
	Bestsellers []struct {
		Name string
		Sold int64
	}
	Cities []struct {
		City  string
		Cents int64
	}
}

// Dashboard sums up the orders that were paid.
func (s Shop) Dashboard() (d Dashboard, err error) {
	paid := []string{Paid, Finished}
	err = errors.Join(
		s.DB.Model(&Order{}).Where("status IN ?", paid).
			Select("CAST(DATE(created_at) AS CHAR) AS day, COUNT(*) AS orders, "+
				"COUNT(DISTINCT user_id) AS buyers, SUM(cents) AS cents, ROUND(AVG(cents), 2) AS average").
			Group("day").Order("day").Scan(&d.Days).Error,
		s.DB.Model(&OrderItem{}).Select("products.name, SUM(qty) AS sold").
			Joins("JOIN orders ON orders.id = order_items.order_id").Joins("JOIN products ON products.id = order_items.product_id").
			Where("orders.status IN ?", paid).Group("products.name").Order("sold DESC, products.name").Limit(3).Scan(&d.Bestsellers).Error,
		s.DB.Model(&Order{}).Select("users.city, SUM(orders.cents) AS cents").Joins("JOIN users ON users.id = orders.user_id").
			Where("status IN ?", paid).Group("users.city").Having("COUNT(*) > 1").Order("users.city").Scan(&d.Cities).Error,
	)
	return d, err
}

// Export writes all orders as CSV, oldest first.
func (s Shop) Export(w io.Writer) error {
	rows, err := s.DB.Model(&Order{}).Select("payments.ref, users.name, orders.status, orders.cents").
		Joins("JOIN payments ON payments.order_id = orders.id").Joins("JOIN users ON users.id = orders.user_id").Order("orders.created_at").Rows()
	if err != nil {
		return err
	}
	defer rows.Close()
	out, row := csv.NewWriter(w), make([]string, 4)
	for rows.Next() {
		if err := errors.Join(rows.Scan(&row[0], &row[1], &row[2], &row[3]), out.Write(row)); err != nil {
			return err
		}
	}
	out.Flush()
	return errors.Join(rows.Err(), out.Error())
}

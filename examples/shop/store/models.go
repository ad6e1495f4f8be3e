// Package store is a small shop, written for one database. It passes no context, and knows nothing of shards.
package store

import (
	"time"

	"gorm.io/gorm"
)

type User struct {
	ID   int64
	Name string `gorm:"size:40"`
	City string `gorm:"size:40"`
}

type Product struct {
	ID           int64
	Name         string `gorm:"size:40"`
	Cents, Stock int64
}

type Coupon struct {
	Code   string `gorm:"primaryKey;size:20"`
	Cents  int64
	UsedBy *int64
}

type Order struct {
	ID         int64  `json:",string"`
	OrderNo    string `gorm:"size:32;not null;uniqueIndex"`
	UserID     int64  `gorm:"index"`
	Status     string `gorm:"size:10;index"`
	Cents      int64
	CouponCode *string `gorm:"size:20"`
	CreatedAt  time.Time
	PaidAt     *time.Time
	DeletedAt  gorm.DeletedAt

	User    *User
	Items   []OrderItem
	Payment *Payment
}

type OrderItem struct {
	ID                    int64 `json:",string"`
	OrderID               int64 `json:",string" gorm:"index"`
	ProductID, Qty, Cents int64
	Product               *Product
}

type Payment struct {
	ID      int64 `json:",string"`
	OrderID int64 `json:",string" gorm:"index"`
	// Ref is the provider's name for it.
	Ref  string `gorm:"size:40;not null;uniqueIndex"`
	Paid bool
}

// The states of an order.
const (
	Unpaid   = "unpaid"
	Paid     = "paid"
	Closed   = "closed"
	Finished = "finished"
)

// Shop is set up by the start-up code.
type Shop struct {
	DB         *gorm.DB
	NewOrderNo func(userID int64) (string, error)
}

// Page is one page of a list, with the length of the whole.
type Page struct {
	Orders []Order
	Total  int64
}

// paginate is shared by the lists.
func paginate(query *gorm.DB, number, size int) (page Page, err error) {
	query = query.Model(&Order{}).Session(&gorm.Session{})
	if err := query.Count(&page.Total).Error; err != nil {
		return page, err
	}
	err = query.Preload("Items.Product").Preload("Payment").Offset((number - 1) * size).Limit(size).Find(&page.Orders).Error
	return page, err
}

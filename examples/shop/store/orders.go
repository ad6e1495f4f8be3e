package store

import (
	"errors"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

var (
	ErrSoldOut   = errors.New("sold out")
	ErrBadCoupon = errors.New("the coupon is unknown or used")
	ErrClosed    = errors.New("the order is closed")
)

// Cart is what a user is about to buy. Its items need only ProductID and Qty.
type Cart struct {
	UserID int64
	Items  []OrderItem
	Coupon string
	PayRef string
}

// Checkout takes the stock and the coupon, and stores the order, all or nothing.
func (s Shop) Checkout(cart Cart, now time.Time) (order Order, err error) {
	order = Order{UserID: cart.UserID, Status: Unpaid, CreatedAt: now, Payment: &Payment{Ref: cart.PayRef}}
	if order.OrderNo, err = s.NewOrderNo(cart.UserID); err != nil {
		return order, err
	}
	err = s.DB.Transaction(func(tx *gorm.DB) error {
		for _, item := range cart.Items {
			var product Product
			if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&product, item.ProductID).Error; err != nil {
				return err
			}
			if product.Stock < item.Qty {
				return ErrSoldOut
			}
			if err := tx.Model(&product).Update("stock", product.Stock-item.Qty).Error; err != nil {
				return err
			}
			item.Cents = item.Qty * product.Cents
			order.Items, order.Cents = append(order.Items, item), order.Cents+item.Cents
		}
		if err := tx.Create(&order).Error; err != nil || cart.Coupon == "" {
			return err
		}
		return useCoupon(tx, &order, cart.Coupon)
	})
	return order, err
}

func useCoupon(tx *gorm.DB, order *Order, code string) error {
	coupon := Coupon{Code: code}
	used := tx.Model(&coupon).Where("used_by IS NULL").Update("used_by", order.UserID)
	if used.Error == nil && used.RowsAffected == 0 {
		return ErrBadCoupon
	}
	if err := errors.Join(used.Error, tx.First(&coupon).Error); err != nil {
		return err
	}
	order.Cents, order.CouponCode = max(order.Cents-coupon.Cents, 0), &code
	return tx.Save(order).Error
}

// PayCallback is called by the payment provider, perhaps more than once. It tells whether this call was the first.
func (s Shop) PayCallback(ref string, now time.Time) (first bool, err error) {
	err = s.DB.Transaction(func(tx *gorm.DB) error {
		var payment Payment
		if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Where("ref = ?", ref).First(&payment).Error; err != nil || payment.Paid {
			return err
		}
		paid := tx.Model(&Order{}).Where("id = ? AND status = ?", payment.OrderID, Unpaid).Updates(Order{Status: Paid, PaidAt: &now})
		if paid.Error == nil && paid.RowsAffected == 0 {
			return ErrClosed
		}
		first = true
		return errors.Join(paid.Error, tx.Model(&payment).Update("paid", true).Error)
	})
	return first && err == nil, err
}

// Timeouts is a job. It closes the orders that are unpaid after half an hour, and finishes those that were paid a day ago.
func (s Shop) Timeouts(now time.Time) (closed, finished int64, err error) {
	var due []Order
	err = s.DB.Preload("Items").Where("status = ? AND created_at < ?", Unpaid,
		now.Add(-30*time.Minute)).FindInBatches(&due, 4, func(*gorm.DB, int) error {
		for _, order := range due {
			if err := s.DB.Transaction(func(tx *gorm.DB) error { return closeOrder(tx, order, &closed) }); err != nil {
				return err
			}
		}
		return nil
	}).Error
	if err != nil {
		return closed, 0, err
	}
	done := s.DB.Model(&Order{}).Where("status = ? AND paid_at < ?", Paid, now.Add(-24*time.Hour)).Update("status", Finished)
	return closed, done.RowsAffected, done.Error
}

func closeOrder(tx *gorm.DB, order Order, closed *int64) error {
	result := tx.Model(&order).Where("status = ?", Unpaid).Update("status", Closed)
	if result.Error != nil || result.RowsAffected == 0 {
		return result.Error
	}
	*closed++
	for _, item := range order.Items {
		if err := tx.Model(&Product{ID: item.ProductID}).Update("stock", gorm.Expr("stock + ?", item.Qty)).Error; err != nil {
			return err
		}
	}
	return tx.Model(&Coupon{}).Where("code = ?", order.CouponCode).Update("used_by", nil).Error
}

// MyOrders lists a user's, newest first.
func (s Shop) MyOrders(userID int64, number, size int) (Page, error) {
	return paginate(s.DB.Where("user_id = ?", userID).Order("created_at DESC"), number, size)
}

// Track finds an order by the number that a customer has typed.
func (s Shop) Track(orderNo string) (order Order, err error) {
	err = s.DB.Preload("Payment").Where("order_no = ?", orderNo).First(&order).Error
	return order, err
}

// Hide takes an order off all lists.
func (s Shop) Hide(orderNo string) error {
	return s.DB.Where("order_no = ?", orderNo).Delete(&Order{}).Error
}

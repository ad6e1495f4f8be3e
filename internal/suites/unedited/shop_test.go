package unedited

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"gorm.io/gorm"
)

// This file is the shop, as shops are written. It knows nothing of shardgene.

type Order struct {
	gorm.Model
	OrderNo string `gorm:"size:32;uniqueIndex"`
	UserID  uint   `gorm:"index"`
	Cents   int
	Status  string `gorm:"size:20"`
	Items   []Item
}

type Item struct {
	gorm.Model
	OrderID uint   `gorm:"index"`
	SKU     string `gorm:"size:20"`
	Notes   []Note
}

// Note has no id of its own.
type Note struct {
	ItemID uint   `gorm:"primaryKey;autoIncrement:false"`
	Text   string `gorm:"primaryKey;size:20"`
}

const totalsView = "CREATE VIEW totals AS SELECT o.user_id, COUNT(*) AS items, SUM(o.status = 'it''s sent') AS sent " +
	"FROM orders o JOIN items i ON i.order_id = o.id GROUP BY o.user_id"

// shop is one instance. Its db and its orderNo are all that differs between releases.
type shop struct {
	db      *gorm.DB
	orderNo func(user uint) (string, error)
}

func withItems(db *gorm.DB) *gorm.DB {
	return db.Preload("Items", func(db *gorm.DB) *gorm.DB { return db.Order("sku") }).Preload("Items.Notes")
}

func (s shop) routes() http.Handler {
	routes := http.NewServeMux()
	handle := func(pattern string, serve func(id uint, r *http.Request) (any, error)) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			id, err := strconv.ParseUint(r.PathValue("id"), 10, 32)
			if err != nil {
				http.Error(w, "bad id", http.StatusBadRequest)
				return
			}
			switch answer, err := serve(uint(id), r); {
			case errors.Is(err, gorm.ErrRecordNotFound):
				http.NotFound(w, r)
			case err != nil:
				http.Error(w, err.Error(), http.StatusInternalServerError)
			default:
				_ = json.NewEncoder(w).Encode(answer)
			}
		})
	}
	handle("POST /users/{id}/orders", func(user uint, r *http.Request) (_ any, err error) {
		order := Order{UserID: user, Status: "new", Items: []Item{{SKU: "a", Notes: []Note{{Text: "gift"}}}, {SKU: "b"}}}
		order.Cents, _ = strconv.Atoi(r.FormValue("n"))
		if order.OrderNo, err = s.orderNo(user); err != nil {
			return nil, err
		}
		return &order, s.db.Create(&order).Error
	})
	handle("GET /users/{id}/orders", func(user uint, _ *http.Request) (any, error) {
		var orders []Order
		err := withItems(s.db).Where("user_id = ?", user).Order("cents DESC").Limit(5).Find(&orders).Error
		return orders, err
	})
	handle("GET /users/{id}/totals", func(user uint, _ *http.Request) (any, error) {
		var totals struct{ Items, Sent int }
		return &totals, s.db.Table("totals").Where("user_id = ?", user).Take(&totals).Error
	})
	handle("GET /orders/{id}", func(id uint, _ *http.Request) (any, error) {
		var order Order
		return &order, withItems(s.db).First(&order, id).Error
	})
	handle("POST /orders/{id}/deliver", func(id uint, _ *http.Request) (any, error) {
		var order Order
		if err := withItems(s.db).First(&order, id).Error; err != nil {
			return nil, err
		}
		order.Status = "it's sent"
		return &order, s.db.Save(&order).Error
	})
	handle("POST /orders/{id}/items", func(id uint, r *http.Request) (any, error) {
		item := Item{OrderID: id, SKU: "c" + r.FormValue("n")}
		return &item, s.db.Create(&item).Error
	})
	handle("POST /items/{id}/notes", func(id uint, r *http.Request) (any, error) {
		return nil, s.db.Transaction(func(tx *gorm.DB) error {
			if err := tx.First(&Item{}, id).Error; err != nil {
				return err
			}
			return errors.Join(tx.Delete(&Note{}, "item_id = ?", id).Error, tx.Create(&Note{ItemID: id, Text: r.FormValue("n")}).Error)
		})
	})
	handle("DELETE /items/{id}", func(id uint, _ *http.Request) (any, error) {
		var deleted int64
		err := s.db.Transaction(func(tx *gorm.DB) error {
			notes := tx.Delete(&Note{}, "item_id = ?", id)
			item := tx.Unscoped().Delete(&Item{}, id)
			deleted = item.RowsAffected
			return errors.Join(notes.Error, item.Error)
		})
		return deleted, err
	})
	return routes
}

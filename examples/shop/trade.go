package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/examples/shop/store"
)

// trade plays two days with that many checkouts, and writes what each part of the shop answers.
// It calls an order by its payment's reference, since ids and numbers are the one thing that shards change.
func trade(shop store.Shop, w io.Writer, checkouts int) {
	open(shop, checkouts)
	random, opening := rand.New(rand.NewPCG(1, 2)), time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	var orders []store.Order
	outcomes := map[string]int{}
	for n := range checkouts {
		now := opening.Add(48 * time.Hour * time.Duration(n) / time.Duration(checkouts)).Truncate(time.Second)
		cart := store.Cart{UserID: 1 + random.Int64N(10), PayRef: fmt.Sprint("pay", n),
			Items: []store.OrderItem{{ProductID: 1 + random.Int64N(2), Qty: 1 + random.Int64N(3)}}}
		if n%3 == 0 {
			cart.Items, cart.Coupon = append(cart.Items,
				store.OrderItem{ProductID: 3 + random.Int64N(2), Qty: 1}), fmt.Sprint("SPRING", random.IntN(8))
		}
		order, err := shop.Checkout(cart, now)
		if outcomes[outcome(err)]++; err != nil {
			continue
		}
		if orders = append(orders, order); n%4 != 1 {
			demo.Must(shop.PayCallback(cart.PayRef, now))
		}
	}
	fmt.Fprintln(w, "checkouts:", outcomes)

	closing := opening.Add(48 * time.Hour)
	closed, finished, err := shop.Timeouts(closing)
	demo.Check(err)
	fmt.Fprintln(w, "timeouts:", closed, "closed,", finished, "finished")
	for _, ref := range []string{"pay0", "pay1", "unknown"} {
		first, err := shop.PayCallback(ref, closing)
		fmt.Fprintln(w, "a late callback for", ref+":", first, outcome(err))
	}
	demo.Check(shop.Hide(orders[2].OrderNo))
	for _, typed := range []string{orders[3].OrderNo, orders[2].OrderNo, "12ab", ""} {
		order, err := shop.Track(typed)
		fmt.Fprintln(w, "tracking:", order.Status, outcome(err))
	}
	look(shop, w, orders[3])
}

func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	return err.Error()
}

func open(shop store.Shop, checkouts int) {
	var users []store.User
	for i, name := range strings.Fields("ada bo cai dana eli fen gus hana ivo jun") {
		users = append(users, store.User{Name: name, City: []string{"hangzhou", "lyon", "oslo"}[i%3]})
	}
	plenty := int64(3 * checkouts)
	products := []store.Product{{Name: "tea", Cents: 650, Stock: plenty}, {Name: "cup", Cents: 1200, Stock: plenty},
		{Name: "pot", Cents: 4900, Stock: 2}, {Name: "tin", Cents: 300, Stock: plenty}}
	var coupons []store.Coupon
	for i := range 7 {
		coupons = append(coupons, store.Coupon{Code: fmt.Sprint("SPRING", i), Cents: 500})
	}
	demo.Check(errors.Join(shop.DB.Create(&users).Error, shop.DB.Create(&products).Error, shop.DB.Create(&coupons).Error))
}

// look goes through the pages that only read.
func look(shop store.Shop, w io.Writer, mine store.Order) {
	show := func(title string, page store.Page) {
		fmt.Fprintf(w, "%s: %d in all;", title, page.Total)
		for _, order := range page.Orders {
			fmt.Fprintf(w, " %s %s %d", order.Payment.Ref, order.Status, order.Cents)
			if order.User != nil {
				fmt.Fprint(w, " ", order.User.Name)
			}
			var goods []string
			for _, item := range order.Items {
				goods = append(goods, fmt.Sprint(item.Qty, " ", item.Product.Name))
			}
			slices.Sort(goods)
			fmt.Fprint(w, " ", goods)
		}
		fmt.Fprintln(w)
	}
	show("my orders", demo.Must(shop.MyOrders(mine.UserID, 1, 2)))
	show("newest", demo.Must(shop.AdminList(store.Search{}, 2, 2)))
	show("by buyer", demo.Must(shop.AdminList(store.Search{Text: "an", Sort: "buyer"}, 3, 2)))
	show("dearest finished", demo.Must(shop.AdminList(store.Search{Status: store.Finished, Sort: "amount"}, 1, 2)))
	show("by number", demo.Must(shop.AdminList(store.Search{Text: mine.OrderNo}, 1, 2)))

	dashboard := demo.Must(shop.Dashboard())
	fmt.Fprintf(w, "days: %v\nbestsellers: %v\ncities: %v\n", dashboard.Days, dashboard.Bestsellers, dashboard.Cities)
	var export strings.Builder
	demo.Check(shop.Export(&export))
	lines := strings.Fields(export.String())
	fmt.Fprintf(w, "export: %d lines, from %s to %s\n", len(lines), lines[0], lines[len(lines)-1])
}

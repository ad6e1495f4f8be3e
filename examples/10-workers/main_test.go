package main

func Example() {
	main()
	// Output: 75 orders closed, and 75 back in stock
}
